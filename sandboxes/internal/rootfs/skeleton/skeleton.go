// Package skeleton builds a root file system of mount points for this machine's
// /usr, around a generated /etc.
//
// The agent uses this package, so it must not import net.
package skeleton

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// shared lists what the programs in /usr need from the host. None of
// it holds a secret or a name.
var shared = []string{
	"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64",
	"/etc/alternatives", "/etc/ld.so.cache", "/etc/os-release", "/etc/mime.types", "/etc/protocols", "/etc/services",
	"/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ca-certificates/extracted",
	"/etc/pki/tls/certs/ca-bundle.crt", "/etc/pki/tls/cert.pem", "/etc/pki/ca-trust/extracted", "/etc/crypto-policies",
	"/etc/fonts", "/etc/matplotlibrc",
}

var generated = map[string]string{
	"/etc/passwd": fmt.Sprintf("root:x:0:0::/:/usr/sbin/nologin\nsandbox:x:%d:%d::%s:/bin/bash\n"+
		"nobody:x:65534:65534::/:/usr/sbin/nologin\n",
		wire.UserID, wire.GroupID, wire.HomeDir),
	"/etc/group":         fmt.Sprintf("root:x:0:\nsandbox:x:%d:\nnogroup:x:65534:\n", wire.GroupID),
	"/etc/hostname":      "sandbox\n",
	"/etc/hosts":         "127.0.0.1 localhost sandbox\n::1 ip6-localhost\n",
	"/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
}

// Build makes the skeleton in dir, and returns the paths to mount into it at the
// same place. Those of more that exist are among them.
func Build(dir string, more ...string) (binds []string, err error) {
	b := builder{dir: dir}
	for _, path := range []string{"/dev", "/proc", "/tmp", "/var", wire.WorkDir, wire.HomeDir} {
		b.folder(path)
	}
	for path, text := range generated {
		b.file(path, text)
	}
	b.link("/var/tmp", "/tmp")
	b.link("/etc/mtab", "/proc/self/mounts")
	// ES modules ignore NODE_PATH, but look in every folder above the entry file.
	b.link("/node_modules", wire.HomeDir+"/node_modules")
	for _, python := range []string{"/usr/local/bin/python3", "/usr/bin/python3"} {
		if _, err := os.Stat(python); err == nil {
			b.link("/opt/sluice/bin/python", python)
			break
		}
	}

	for _, path := range slices.Concat(shared, expand(more)) {
		target, err := filepath.EvalSymlinks(path)
		if err != nil {
			continue // this distribution does not have it
		}
		if target != path && strings.HasPrefix(target, "/usr/") {
			b.link(path, target)
			continue
		}
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			b.folder(path)
		} else {
			b.file(path, "")
		}
		binds = append(binds, path)
	}
	return binds, b.err
}

// expand leaves out what is shared anyway, and replaces /opt by what is in it,
// since the skeleton has a folder there too.
func expand(paths []string) []string {
	paths = slices.DeleteFunc(slices.Clone(paths), func(path string) bool {
		return slices.ContainsFunc(shared, func(above string) bool { return strings.HasPrefix(path+"/", above+"/") })
	})
	if slices.Contains(paths, "/opt") {
		inside, _ := filepath.Glob("/opt/*")
		paths = slices.DeleteFunc(slices.Concat(paths, inside), func(path string) bool { return path == "/opt" || path == "/opt/sluice" })
	}
	return slices.Compact(slices.Sorted(slices.Values(paths)))
}

// A builder makes entries that any user can read, whatever the umask.
type builder struct {
	dir string
	err error
}

func (b *builder) folder(path string) {
	if _, err := os.Lstat(b.dir + path); err == nil {
		return
	}
	if path != "/" {
		b.folder(filepath.Dir(path))
	}
	b.err = errors.Join(b.err, os.Mkdir(b.dir+path, 0o755), os.Chmod(b.dir+path, 0o755))
}

func (b *builder) file(path, text string) {
	b.folder(filepath.Dir(path))
	b.err = errors.Join(b.err, os.WriteFile(b.dir+path, []byte(text), 0o644), os.Chmod(b.dir+path, 0o644))
}

func (b *builder) link(path, target string) {
	b.folder(filepath.Dir(path))
	b.err = errors.Join(b.err, os.Symlink(target, b.dir+path))
}
