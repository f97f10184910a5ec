// Package images makes the files that a microVM boots from: the kernel, the
// initial RAM disk and the two disks. It may import packages microvm and debian.
package images

import (
	"archive/tar"
	"bytes"
	"context"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/pierrec/lz4/v4"

	"github.com/sluice-run/sluice/internal/debian"
)

// The guest kernel is Debian's, which is signed and patched and needs no compiler. It is larger than a
// tailored one and has modules to load, which snapshots hide. An initial RAM disk lets the agent be init
// without being in any template, so an upgrade rebuilds no disk.

// FetchKernel puts Debian's cloud kernel and its modules in a new folder, and
// returns the kernel's path. Nothing from the packages is run.
func FetchKernel(ctx context.Context, dir, suite string, mirrors []string, log io.Writer) (kernel string, err error) {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return "", err
	}
	root := debian.Root{
		Suite: suite, Mirrors: mirrors, Options: []string{"--variant=extract", "--include=linux-image-cloud-" + runtime.GOARCH},
	}
	err = debian.Bootstrap(ctx, root, log, func(r io.Reader) error {
		for archive := tar.NewReader(r); ; {
			header, err := archive.Next()
			if errors.Is(err, io.EOF) && kernel != "" {
				return nil
			} else if err != nil {
				return fmt.Errorf("the packages hold no kernel: %w", err)
			}
			name := filepath.Base(header.Name)
			isKernel := strings.HasPrefix(name, "vmlinuz-")
			if header.Typeflag != tar.TypeReg || !isKernel && !strings.Contains(name, ".ko") {
				continue
			}
			if isKernel {
				kernel = filepath.Join(dir, name)
			}
			content, err := io.ReadAll(archive)
			if err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), content, 0o600)); err != nil {
				return err
			}
		}
	})
	if err != nil {
		return "", fmt.Errorf("fetching Debian's kernel: %w", err)
	}
	return kernel, nil
}

// Kernel returns a kernel in the form that Firecracker loads: ELF on amd64, and
// a plain Image on arm64.
func Kernel(ctx context.Context, file string) ([]byte, error) {
	image, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	if has(image, 0x202, "HdrS") {
		if image, err = payload(image); err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
	}
	if image, err = expand(ctx, image); err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	if !has(image, 0, elf.ELFMAG) && !has(image, 0x38, "ARM\x64") {
		return nil, fmt.Errorf("%s is no Linux kernel: name a vmlinux, vmlinuz or Image file", file)
	}
	return image, nil
}

func has(data []byte, at int, magic string) bool {
	return len(data) >= at && bytes.HasPrefix(data[at:], []byte(magic))
}

// payload cuts the compressed kernel out of a bzImage, by the x86 boot protocol.
func payload(image []byte) ([]byte, error) {
	const sectorsAt, offsetAt, lengthAt = 0x1f1, 0x248, 0x24c
	if len(image) >= lengthAt+4 {
		start := (int(image[sectorsAt])+1)*512 + int(binary.LittleEndian.Uint32(image[offsetAt:]))
		end := start + int(binary.LittleEndian.Uint32(image[lengthAt:]))
		// The full size follows the stream, unless it is gzip, which ends with it anyway.
		if !has(image, start, "\x1f\x8b") {
			end -= 4
		}
		if start < end && end <= len(image) {
			return image[start:end], nil
		}
	}
	return nil, errors.New("the kernel is cut short")
}

// expand undoes compression, if there is any. A kernel's xz stream has a filter
// that only the xz program reads.
func expand(ctx context.Context, data []byte) ([]byte, error) {
	if has(data, 0, "\x02\x21\x4c\x18") {
		return io.ReadAll(lz4.NewReader(bytes.NewReader(data)))
	}
	for magic, program := range map[string]string{"\x1f\x8b": "gzip", "\xfd7zXZ": "xz", "\x28\xb5\x2f\xfd": "zstd"} {
		if has(data, 0, magic) {
			cmd := exec.CommandContext(ctx, program, "-dc")
			cmd.Stdin = bytes.NewReader(data)
			plain, err := cmd.Output()
			if err != nil {
				return nil, fmt.Errorf("unpacking with %s: %w", program, err)
			}
			return plain, nil
		}
	}
	return data, nil
}
