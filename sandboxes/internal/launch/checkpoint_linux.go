package launch

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/state"
)

// A Freezer is a [Runtime] that can save a sandbox's memory, and start from [Job.Image].
type Freezer interface {
	// Freeze writes an image into an empty folder, and leaves the sandbox running.
	Freeze(ctx context.Context, job Job, dir string) error
	// Identity is the same on two hosts only if one may load the other's images.
	Identity(context.Context, Job) (string, error)
}

// A checkpoint is a fingerprint and then a tar archive of the image.
func fingerprint(ctx context.Context, freezer Freezer, job Job) ([sha256.Size]byte, error) {
	identity, err := freezer.Identity(ctx, job)
	// The agent keeps these as they were at its start.
	fixed := []any{identity, job.Root.Name, job.Root.Digest, job.Limits.DiskMB, job.Limits.Processes, job.Soft, job.Sudo, job.Login}
	if job.Root.Name == sandboxes.HostTemplate {
		fixed = append(fixed, hostPrograms())
	}
	return sha256.Sum256(fmt.Appendf(nil, "%#v", fixed)), err
}

// hostPrograms stands in for the digest that the host template lacks. An image
// refers to the programs and libraries that were mapped, and does not hold them.
func hostPrograms() (files []string) {
	for _, pattern := range []string{
		"/usr/bin/*", "/usr/lib*/*.so*", "/usr/lib/*-linux-*/*.so*", "/usr/local/bin/*", "/usr/local/lib/*.so*",
	} {
		paths, _ := filepath.Glob(pattern) // the patterns are valid
		for _, path := range paths {
			if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() {
				files = append(files, fmt.Sprint(path, info.Size(), info.ModTime().Unix()))
			}
		}
	}
	return files
}

// imageMargin bounds the tenth of the disk that an image must leave free, so that it costs no other sandbox its place.
const imageMargin = 2 << 30

// imageDir is within the back end's folder, so a sweep removes what a crash leaves.
func imageDir(job Job) string { return job.Dir + ".image" }

func checkpoint(ctx context.Context, freezer Freezer, job Job, to io.Writer) error {
	sum, err := fingerprint(ctx, freezer, job)
	if err != nil {
		return err
	}
	if use, ok := state.DiskUse(job.DiskDir()); ok && use.Free-use.Used-int64(job.Limits.MemoryMB)<<20 < min(use.Total/10, imageMargin) {
		return errors.New("the state folder's disk has no room for the image, which holds the sandbox's files and memory")
	}
	dir := imageDir(job)
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := freezer.Freeze(ctx, job, dir); err != nil {
		return err
	}
	if _, err := to.Write(sum[:]); err != nil {
		return err
	}
	archive := tar.NewWriter(to)
	if err := archive.AddFS(os.DirFS(dir)); err != nil {
		return err
	}
	return archive.Close()
}

// Resume implements [sandboxes.Resumer].
func (b *Backend) Resume(ctx context.Context, spec sandboxes.Spec, from io.Reader) (sandboxes.Sandbox, error) {
	if _, ok := b.runtime.(Freezer); !ok {
		return nil, fmt.Errorf("%w: resuming with memory", sandboxes.ErrUnsupported)
	}
	return b.start(ctx, spec, from)
}

// unpack fills the job's image folder.
func (b *Backend) unpack(ctx context.Context, job Job, from io.Reader) error {
	want, err := fingerprint(ctx, b.runtime.(Freezer), job)
	if err != nil {
		return err
	}
	var got [sha256.Size]byte
	if _, err := io.ReadFull(from, got[:]); err != nil {
		return fmt.Errorf("reading the checkpoint: %w", err)
	} else if got != want {
		return fmt.Errorf("%w: the checkpoint is of another runtime, agent, template or limits", sandboxes.ErrUnsupported)
	}
	if err := os.Mkdir(job.Image, 0o700); err != nil {
		return err
	}
	for archive := tar.NewReader(from); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("reading the checkpoint: %w", err)
		} else if header.Name != filepath.Base(header.Name) {
			return fmt.Errorf("%w: the checkpoint is damaged", fs.ErrInvalid)
		}
		f, err := os.OpenFile(filepath.Join(job.Image, header.Name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		_, err = io.Copy(f, archive)
		if err = errors.Join(err, f.Close()); err != nil {
			return fmt.Errorf("reading the checkpoint: %w", err)
		}
	}
}
