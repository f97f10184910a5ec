package simulation

import (
	"context"
	"io"
	"strings"

	"github.com/sluice-run/sluice/sandboxes"
)

// volume returns the copy of a volume, which is one file, as the sandbox's own is. Without one at that path it is a file
// that nothing saves.
func (s *sandbox) volume(path string) *sandbox {
	stored, _ := s.volumes.LoadOrStore(strings.TrimPrefix(path, sandboxes.WorkDir+"/"), &sandbox{backend: new(Backend)})
	return stored.(*sandbox)
}

func (s *sandbox) AttachVolume(ctx context.Context, volume sandboxes.Volume, from sandboxes.Objects) error {
	if volume.Tree.Listing == "" {
		return nil
	}
	v := s.volume(volume.Path)
	v.stored = volume.Tree.Listing
	return v.RestoreTree(ctx, volume.Tree, from)
}

func (s *sandbox) SaveVolume(
	ctx context.Context, path string, changes sandboxes.Changes, maxBytes int64, to sandboxes.Objects,
) (sandboxes.Tree, sandboxes.Extent, error) {
	v := s.volume(path)
	file, _, _ := v.look()
	if int64(len(file)) > maxBytes {
		return sandboxes.Tree{}, sandboxes.Extent{}, sandboxes.ErrVolumeTooLarge
	}
	tree, _, err := v.SaveTree(ctx, changes, to)
	return tree, sandboxes.Extent{Bytes: int64(len(file)), Entries: 1}, err
}

// onVolume runs "append PATH TEXT" or "cat PATH" on a volume.
func (s *sandbox) onVolume(command string, stdout io.Writer) error {
	verb, rest, _ := strings.Cut(command, " ")
	path, text, _ := strings.Cut(rest, " ")
	if verb == "append" {
		s.volume(path).append(text, 0)
		return nil
	}
	file, _, _ := s.volume(path).look()
	_, err := io.WriteString(stdout, file)
	return err
}
