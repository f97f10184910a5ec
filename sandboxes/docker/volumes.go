package docker

import (
	"strings"

	"github.com/docker/docker/api/types/container"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// addVolumes gives a file system to each volume that is outside the writable folders. Those and the working folder have
// equal parts of what that would have had alone.
func (b *backend) addVolumes(host *container.HostConfig, spec sandboxes.Spec) {
	places := []string{sandboxes.WorkDir}
	for _, mount := range spec.Mounts {
		if sandboxes.NeedsMount(mount.Path) && !strings.HasPrefix(mount.Path, wire.Home(spec.Login)+"/") {
			places = append(places, mount.Path)
		}
	}
	for _, place := range places {
		host.Tmpfs[place] = b.tmpfs(int64(spec.Limits.DiskMB)<<20/16*workSixteenths/int64(len(places)), "755")
	}
}
