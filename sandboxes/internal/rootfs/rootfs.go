// Package rootfs builds the host template: the host's /usr, read-only, around
// a generated /etc. It imports only packages sandboxes and skeleton.
package rootfs

import (
	"fmt"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/rootfs/skeleton"
)

// A Root is a template, and the host paths to mount into it at the same place.
type Root struct {
	sandboxes.Template
	Binds []string
}

// Host builds the host template's skeleton in dir. One that is to be writable also has what root's tools need.
func Host(dir string, writable bool) (Root, error) {
	build := skeleton.Build
	if writable {
		build = skeleton.BuildForRoot
	}
	binds, err := build(dir)
	if err != nil {
		return Root{}, fmt.Errorf("building the host template: %w", err)
	}
	return Root{sandboxes.Template{Name: sandboxes.HostTemplate, Root: dir}, binds}, nil
}
