package images

import (
	"bytes"
	"context"
	"debug/elf"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/sluice-run/sluice/sandboxes/internal/microvm"
)

// overlayMark is an empty file in each archive that was made with the overlay file system in mind.
const overlayMark = "with-overlay"

// HasOverlay reports whether an archive of [Modules] lets a root be writable. Those of earlier releases do not.
func HasOverlay(modules []byte) bool { return bytes.Contains(modules, []byte(overlayMark+"\x00")) }

// Modules returns an archive of the drivers that init needs, from a kernel's
// folder of modules. One that is not there is taken to be built in, as all are
// when dir is empty.
func Modules(ctx context.Context, dir string) ([]byte, error) {
	var archive cpio
	archive.add(overlayMark, 0o100644, nil)
	if dir == "" {
		return archive.close(), nil
	}
	files := map[string]string{}
	err := filepath.WalkDir(dir+"/", func(path string, entry fs.DirEntry, err error) error {
		if name, _, ok := strings.Cut(filepath.Base(path), ".ko"); ok && err == nil && entry.Type().IsRegular() {
			files[strings.ReplaceAll(name, "-", "_")] = path
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("%s holds no kernel modules", dir)
	}
	archive.add(microvm.ModulesDir, 0o040755, nil)
	var add func(names string) error
	add = func(names string) error {
		for name := range strings.SplitSeq(strings.ReplaceAll(names, "-", "_"), ",") {
			file := files[name]
			if file == "" {
				continue
			}
			delete(files, name)
			module, needs, err := readModule(ctx, file)
			if err != nil {
				return fmt.Errorf("%s: %w", file, err)
			}
			if err := add(needs); err != nil {
				return err
			}
			archive.add(fmt.Sprintf("%s/%02d-%s.ko", microvm.ModulesDir, archive.count, name), 0o100644, module)
		}
		return nil
	}
	if err := add("virtio_mmio,virtio_blk,vmw_vsock_virtio_transport,ext4,overlay"); err != nil {
		return nil, err
	}
	return archive.close(), nil
}

// readModule returns a module and the comma-separated names of those it needs.
func readModule(ctx context.Context, file string) (module []byte, needs string, err error) {
	if module, err = os.ReadFile(file); err != nil {
		return nil, "", err
	}
	if module, err = expand(ctx, module); err != nil {
		return nil, "", err
	}
	object, err := elf.NewFile(bytes.NewReader(module))
	if err != nil {
		return nil, "", err
	}
	var info []byte
	if section := object.Section(".modinfo"); section != nil {
		info, err = section.Data()
	}
	for field := range strings.SplitSeq(string(info), "\x00") {
		if value, ok := strings.CutPrefix(field, "depends="); ok {
			needs = value
		}
	}
	return module, needs, err
}

// Initrd returns an initial RAM disk of [Modules] and the agent as init. The
// kernel reads archives that follow one another as one.
func Initrd(modules, agent []byte) []byte {
	var archive cpio
	archive.data.Write(modules)
	archive.add("init", 0o100755, agent)
	return archive.close()
}

// cpio writes the "newc" format, of which this is all that a kernel needs.
type cpio struct {
	data  bytes.Buffer
	count int
}

func (c *cpio) add(name string, mode int, content []byte) {
	c.count++
	c.data.WriteString("070701")
	// Inode, mode, owner, group, links, time, size, four device numbers, name size, checksum.
	for _, field := range []int{c.count, mode, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0} {
		fmt.Fprintf(&c.data, "%08X", field)
	}
	for _, part := range [][]byte{[]byte(name + "\x00"), content} {
		c.data.Write(part)
		c.data.Write(make([]byte, -c.data.Len()&3))
	}
}

func (c *cpio) close() []byte {
	c.add("TRAILER!!!", 0, nil)
	return c.data.Bytes()
}
