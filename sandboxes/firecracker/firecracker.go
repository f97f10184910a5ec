// Package firecracker runs each sandbox in a Firecracker microVM under the jailer. It needs root, KVM, and
// a folder that [Prepare] has filled.
package firecracker

import (
	"cmp"
	"path/filepath"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
)

// DefaultDir is where the back end keeps its files unless configured.
const DefaultDir = "/var/lib/sluice/firecracker"

// Config sets the back end up. It needs Templates.
type Config struct {
	// Dir holds the kernel, the root disks, the snapshots and the jails. It must
	// be one file system that allows programs and devices. Empty means [DefaultDir].
	Dir string `yaml:"dir"`
	// Firecracker, Jailer and Agent are the paths of those programs. Empty means
	// beside this program, or on PATH.
	Firecracker string `yaml:"firecracker"`
	Jailer      string `yaml:"jailer"`
	Agent       string `yaml:"agent"`
	// DefaultTemplate serves a Spec that names none. Empty means "base".
	DefaultTemplate string `yaml:"default_template"`
	// FirstUser begins a range of 65,536 user and group ids that nothing else on
	// the host uses. Each microVM takes one. Zero means 1,900,000,000.
	FirstUser int `yaml:"first_user"`
	// MaxSnapshots is how many snapshots are kept, each as large as its
	// machine's memory. Zero means 4, and a negative number none.
	MaxSnapshots int `yaml:"max_snapshots"`

	Templates sandboxes.Templates `yaml:"-"`

	// killTimeout is how long a guest may take to obey a kill, and bootTimeout how
	// long one boot or resume may take. Tests under emulation raise both.
	killTimeout, bootTimeout time.Duration
}

// New returns the back end, which is also a [sandboxes.Advisor]. Whether KVM
// works shows when the first sandbox starts.
func New(config Config) (sandboxes.Backend, error) {
	config, err := config.withDefaults()
	if err != nil {
		return nil, err
	}
	return open(config)
}

func (c Config) withDefaults() (_ Config, err error) {
	c.DefaultTemplate = cmp.Or(c.DefaultTemplate, "base")
	c.FirstUser = cmp.Or(c.FirstUser, 1_900_000_000)
	c.MaxSnapshots = cmp.Or(c.MaxSnapshots, 4)
	c.bootTimeout = cmp.Or(c.bootTimeout, time.Minute)
	c.Dir, err = filepath.Abs(cmp.Or(c.Dir, DefaultDir))
	return c, err
}
