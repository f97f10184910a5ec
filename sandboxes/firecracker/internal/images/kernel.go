// Package images makes the files that a microVM boots from: the kernel, the
// initial RAM disk and the two disks. It may import package microvm.
package images

import (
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
)

// FetchKernel unpacks Debian's cloud kernel below dir. mmdebstrap checks the
// packages' signatures, and runs nothing from them.
func FetchKernel(ctx context.Context, dir, suite string, mirrors []string, log io.Writer) (kernel, modules string, err error) {
	args := []string{"--variant=extract", "--format=directory", "--include=linux-image-cloud-" + runtime.GOARCH, "--", suite, dir}
	cmd := exec.CommandContext(ctx, "mmdebstrap", append(args, mirrors...)...)
	cmd.Stderr = log
	if err := cmd.Run(); err != nil {
		return "", "", fmt.Errorf("fetching Debian's kernel with mmdebstrap (or name a kernel of your own): %w", err)
	}
	kernels, _ := filepath.Glob(filepath.Join(dir, "boot", "vmlinuz-*"))
	if len(kernels) != 1 {
		return "", "", fmt.Errorf("the packages of Debian %s hold %d kernels", suite, len(kernels))
	}
	release := strings.TrimPrefix(filepath.Base(kernels[0]), "vmlinuz-")
	modules = filepath.Join(dir, "usr", "lib", "modules", release)
	if _, err := os.Stat(modules); err != nil {
		modules = filepath.Join(dir, "lib", "modules", release)
	}
	return kernels[0], modules, nil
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
