package sandboxes

import "testing"

func TestFitDisk(t *testing.T) {
	for _, test := range []struct{ host, memory, granted, want int }{
		{0, 1024, 10240, 512}, {0, 8192, 10240, 4096}, {0, 128, 10240, 512}, {0, 128, 200, 200}, {0, 4096, 3000, 3000},
		{100_000, 128, 10240, 10240}, {4000, 128, 10240, 2000},
	} {
		if got := (Info{HostDiskMB: test.host}).FitDisk(Limits{MemoryMB: test.memory, DiskMB: test.granted}); got.DiskMB != test.want {
			t.Errorf("%+v: got %d", test, got.DiskMB)
		}
	}
}
