package images_test

import (
	"bytes"
	"encoding/binary"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/internal/testutil/testenv"
	"github.com/sluice-run/sluice/sandboxes/firecracker/internal/images"
)

const plain = "\x7fELF and the rest of a kernel"

func bzImage(payload []byte) []byte {
	image := make([]byte, 3*512+16)
	image[0x1f1] = 2
	copy(image[0x202:], "HdrS")
	binary.LittleEndian.PutUint32(image[0x248:], 16)
	binary.LittleEndian.PutUint32(image[0x24c:], uint32(len(payload)))
	return append(append(image, payload...), "what follows"...)
}

func kernel(t *testing.T, image []byte) (string, error) {
	file := filepath.Join(t.TempDir(), "kernel")
	if err := os.WriteFile(file, image, 0o600); err != nil {
		t.Fatal(err)
	}
	got, err := images.Kernel(t.Context(), file)
	return string(got), err
}

// The back end's own tests boot Debian 12's kernel, which is packed with LZ4.
func TestKernelsAreUnpacked(t *testing.T) {
	pack := func(program string) []byte {
		cmd := exec.Command(testenv.Tool(t, program))
		cmd.Stdin = strings.NewReader(plain)
		packed, err := cmd.Output()
		if err != nil {
			t.Fatal(err)
		}
		return packed
	}
	for form, image := range map[string][]byte{
		"plain":           []byte(plain),
		"gzip":            pack("gzip"),
		"bzImage of gzip": bzImage(pack("gzip")),
		"bzImage of xz":   bzImage(append(pack("xz"), "size"...)),
	} {
		if got, err := kernel(t, image); got != plain || err != nil {
			t.Errorf("%s: got %q, %v", form, got, err)
		}
	}
}

func TestWhatIsNoKernelIsRefused(t *testing.T) {
	whole := bzImage(bytes.Repeat([]byte("x"), 100))
	for _, image := range [][]byte{
		nil, []byte("text"), whole, whole[:0x210], whole[:1600], bzImage(nil), bzImage([]byte("\x1f\x8b broken")),
	} {
		if _, err := kernel(t, image); err == nil {
			t.Errorf("took %d bytes for a kernel", len(image))
		}
	}
	if _, err := images.Modules(t.Context(), t.TempDir()); err == nil {
		t.Error("took an empty folder for one of modules")
	}
}
