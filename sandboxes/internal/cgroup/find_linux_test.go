package cgroup

import "testing"

func TestLocate(t *testing.T) {
	for _, test := range []struct{ name, membership, mounts, controller, want string }{
		{
			"version 2", "0::/user.slice/a:b.scope\n",
			"30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n",
			"", "/sys/fs/cgroup/user.slice/a:b.scope",
		},
		{
			"controllers that share a hierarchy", "3:cpu,cpuacct:/jobs\n0::/\n",
			"31 24 0:27 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n",
			"cpuacct", "/sys/fs/cgroup/cpu,cpuacct/jobs",
		},
		{
			"a container's part", "4:memory:/docker/abc/worker\n",
			"32 24 0:28 /docker/abc /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n",
			"memory", "/sys/fs/cgroup/memory/worker",
		},
		{
			"a mount of another part", "4:memory:/mine\n",
			"32 24 0:28 /theirs /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n",
			"memory", "",
		},
	} {
		if got := locate(test.membership, test.mounts)[test.controller].dir; got != test.want {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
	}
}
