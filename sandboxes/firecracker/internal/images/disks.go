package images

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
)

// All that a microVM writes goes to a second disk, whose size is the limit. Its unscanned files sit in the jail, on
// the host's disk, until the sandbox closes.

const blockSize = 4096

// Root writes a folder into a new ext4 image, to be mounted read-only.
func Root(ctx context.Context, dir, image string) error {
	var size, files int64
	err := filepath.WalkDir(dir+"/", func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			size, files = size+info.Size()+blockSize, files+1
		}
		return err
	})
	if err != nil {
		return err
	}
	// The file is sparse, so room to spare costs nothing.
	return format(ctx, image, size+size/8+32<<20, "-N", strconv.FormatInt(files+1024, 10), "-d", dir)
}

// Scratch makes an empty ext4 image of exactly that size, metadata included.
func Scratch(ctx context.Context, image string, megabytes int) error {
	return format(ctx, image, int64(megabytes)<<20, "-i", "8192")
}

func format(ctx context.Context, image string, size int64, args ...string) error {
	file, err := os.OpenFile(image, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(file.Truncate(size), file.Close()); err != nil {
		return err
	}
	// Features are spelt out, since the host's defaults may be too new for the guest.
	args = append(args, "-q", "-F", "-t", "ext4", "-b", strconv.Itoa(blockSize), "-I", "256", "-m", "0",
		"-O", "none,extent,dir_index,filetype,sparse_super,flex_bg,large_file,huge_file,dir_nlink,ext_attr,uninit_bg",
		"-E", "lazy_itable_init=1,nodiscard", image)
	if out, err := exec.CommandContext(ctx, "mke2fs", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("mke2fs (of e2fsprogs): %w: %s", err, bytes.TrimSpace(out))
	}
	return nil
}
