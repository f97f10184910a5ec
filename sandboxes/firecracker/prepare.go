package firecracker

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/firecracker/internal/images"
)

// What [Config.Dir] holds.
const (
	kernelFile  = "vmlinux"
	modulesFile = "modules.cpio"
	rootsDir    = "roots"
	runDir      = "run"
	// tempPrefix begins the name of a file that is not whole yet.
	tempPrefix = ".partial-"
)

// A Kernel says where [Prepare] gets the guests' kernel. The zero value keeps
// the one that is prepared, or else fetches Debian 12's.
type Kernel struct {
	// File is a vmlinux, vmlinuz or Image file, and Modules its folder of
	// modules, which is not needed if virtio, vsock, ext4 and overlay are built in.
	File, Modules string
	// Suite is the Debian release whose cloud kernel is fetched, from Mirrors or
	// mmdebstrap's default.
	Suite   string
	Mirrors []string
}

// Prepare puts a kernel in config.Dir, and a root disk for each template named.
// Other templates get theirs on first use. Progress goes to log.
func Prepare(ctx context.Context, config Config, kernel Kernel, templates []string, log io.Writer) error {
	config, err := config.withDefaults()
	if err != nil {
		return err
	}
	if kernel.File == "" && kernel.Modules != "" {
		return errors.New("a folder of modules needs the kernel that they belong to")
	}
	if err := os.MkdirAll(config.Dir, 0o700); err != nil {
		return err
	}
	if _, missing := os.Stat(filepath.Join(config.Dir, kernelFile)); missing != nil || kernel.File+kernel.Suite != "" {
		if err := installKernel(ctx, config.Dir, kernel, log); err != nil {
			return err
		}
	}
	for _, name := range templates {
		template, err := config.template(ctx, name)
		if err != nil {
			return err
		}
		if err := makeRoot(ctx, config.Dir, template); err != nil {
			return err
		}
	}
	return nil
}

func installKernel(ctx context.Context, dir string, kernel Kernel, log io.Writer) (err error) {
	if kernel.File == "" {
		kernel.Modules = tempName(dir)
		defer os.RemoveAll(kernel.Modules)
		// Debian 12 has Linux 6.1, a version that Firecracker supports as a guest.
		kernel.File, err = images.FetchKernel(ctx, kernel.Modules, cmp.Or(kernel.Suite, "bookworm"), kernel.Mirrors, log)
		if err != nil {
			return err
		}
	}
	image, err1 := images.Kernel(ctx, kernel.File)
	modules, err2 := images.Modules(ctx, kernel.Modules)
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	if err := install(filepath.Join(dir, modulesFile), func(temp string) error { return os.WriteFile(temp, modules, 0o600) }); err != nil {
		return err
	}
	return install(filepath.Join(dir, kernelFile), func(temp string) error { return os.WriteFile(temp, image, 0o600) })
}

func (c Config) template(ctx context.Context, name string) (sandboxes.Template, error) {
	name = cmp.Or(name, c.DefaultTemplate)
	if c.Templates == nil || name == sandboxes.HostTemplate {
		return sandboxes.Template{}, fmt.Errorf("%w: Firecracker has no template %q; use one that was built or imported",
			sandboxes.ErrUnsupported, name)
	}
	return c.Templates.Resolve(ctx, name)
}

// rootDisk is named by the template's name and then its content, so that a new
// version can find the older ones.
func rootDisk(dir string, t sandboxes.Template) string {
	return filepath.Join(dir, rootsDir, fmt.Sprintf("%.8x-%.16x.ext4", sha256.Sum256([]byte(t.Name)), sha256.Sum256([]byte(t.Digest))))
}

// makeRoot makes a template's root disk if it is missing. Machines that use an
// older version have links of their own to it.
func makeRoot(ctx context.Context, dir string, template sandboxes.Template) error {
	disk := rootDisk(dir, template)
	if _, err := os.Stat(disk); err == nil {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(disk), 0o700); err != nil {
		return err
	}
	if err := install(disk, func(temp string) error { return images.Root(ctx, template.Root, temp) }); err != nil {
		return fmt.Errorf("making the root disk of template %s: %w", template.Name, err)
	}
	name, _, _ := strings.Cut(filepath.Base(disk), "-")
	entries, err := os.ReadDir(filepath.Dir(disk))
	for _, entry := range entries {
		info, gone := entry.Info()
		older := strings.HasPrefix(entry.Name(), name+"-") && entry.Name() != filepath.Base(disk)
		abandoned := gone == nil && strings.HasPrefix(entry.Name(), tempPrefix) && time.Since(info.ModTime()) > 24*time.Hour
		if older || abandoned {
			err = errors.Join(err, os.RemoveAll(filepath.Join(filepath.Dir(disk), entry.Name())))
		}
	}
	return err
}

// install has write make a file, and names it only once it is whole. Jails link
// to it, so every user may read it and none may write; its folder keeps it private.
func install(name string, write func(temp string) error) error {
	temp := tempName(filepath.Dir(name))
	defer os.Remove(temp)
	if err := write(temp); err != nil {
		return err
	}
	file, err := os.Open(temp)
	if err != nil {
		return err
	}
	if err := errors.Join(file.Chmod(0o444), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(temp, name)
}

func tempName(dir string) string { return filepath.Join(dir, tempPrefix+rand.Text()) }
