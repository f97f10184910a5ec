package remote

import (
	"context"
	"errors"
	"strings"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

var _ sandboxes.VolumeHolder = (*Sandbox)(nil)

// maxListing bounds the listing of a volume, which the host holds in memory.
const maxListing = 64 << 20

// RealPath returns a path as the agent has to be told it, since that follows no link to the home folder.
func RealPath(path, login string) string {
	if below, ok := strings.CutPrefix(path, wire.HomeDir+"/"); ok {
		return wire.Home(login) + "/" + below
	}
	return path
}

// Mounts describes a spec's mounts to an agent that finds their sources where the host does.
func Mounts(spec sandboxes.Spec) (mounts []wire.Mount) {
	for _, m := range spec.Mounts {
		mounts = append(mounts, wire.Mount{Path: RealPath(m.Path, spec.Login), Source: m.Source})
	}
	return mounts
}

// AttachVolume implements [sandboxes.VolumeHolder].
func (s *Sandbox) AttachVolume(ctx context.Context, volume sandboxes.Volume, from sandboxes.Objects) error {
	request := wire.AttachVolume{
		Path: RealPath(volume.Path, s.machine.Setup.Login), Tree: wire.Tree(volume.Tree), Write: volume.Write, Mounted: volume.Mounted,
	}
	return s.call(ctx, wire.Encode(wire.KindAttachVolume, request), func(r *reply) error {
		if volume.Tree.Listing != "" && !volume.Mounted {
			if err := r.sendTree(volume.Tree, from); err != nil {
				return err
			}
		}
		result, err := r.result()
		if err != nil {
			return err
		}
		if result.Fault == wire.FaultDamaged {
			return sandboxes.ErrDamagedVolume
		}
		return faultError(result.Fault)
	})
}

// SaveVolume implements [sandboxes.VolumeHolder]. Other sandboxes and the host will act on the listing, so it is checked.
func (s *Sandbox) SaveVolume(
	ctx context.Context, path string, changes sandboxes.Changes, maxBytes int64, to sandboxes.Objects,
) (tree sandboxes.Tree, extent sandboxes.Extent, err error) {
	var listing []byte
	request := wire.SaveTree{MaxBytes: maxBytes, Volume: RealPath(path, s.machine.Setup.Login)}
	tree, _, err = s.saveTree(ctx, request, changes, to, func(part []byte) error {
		if listing = append(listing, part...); len(listing) > maxListing {
			return sandboxes.ErrVolumeTooLarge
		}
		return nil
	})
	if errors.Is(err, sandboxes.ErrDiskFull) {
		err = sandboxes.ErrVolumeTooLarge
	}
	if err != nil || tree.Listing == changes.Since.Listing {
		return tree, extent, err
	}
	for node, err := range wire.VolumeNodes(listing) {
		if err != nil {
			return tree, extent, sandboxes.ErrDamagedVolume
		}
		extent.Bytes += node.Size
		extent.Entries++
		if extent.Bytes > maxBytes || extent.Entries > sandboxes.MaxVolumeEntries {
			return tree, extent, sandboxes.ErrVolumeTooLarge
		}
	}
	return tree, extent, nil
}
