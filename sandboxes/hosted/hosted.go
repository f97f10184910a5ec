// Package hosted holds the settings that the back ends of all providers share.
// It imports nothing of Sluice.
package hosted

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
)

// DefaultTemplate names the template of a request that names none.
const DefaultTemplate = "default"

// Config sets a hosted back end up. The zero value works, given a key in the
// provider's usual variable.
type Config struct {
	// APIKeyEnv or APIKeyFile names where the key is. The default is the variable
	// that the provider's own client reads.
	APIKeyEnv  string `yaml:"api_key_env"`
	APIKeyFile string `yaml:"api_key_file"`
	// URL is the provider's API. Plain HTTP is accepted on loopback only.
	URL string `yaml:"url"`
	// Region is shown to policy, and is sent to a provider that offers a choice.
	Region string `yaml:"region"`
	// MaxMemoryMB, MaxCPUs and MaxMinutes say what the plan and the templates
	// allow, so that a larger grant goes elsewhere without costing an instance.
	MaxMemoryMB int     `yaml:"max_memory_mb"`
	MaxCPUs     float64 `yaml:"max_cpus"`
	MaxMinutes  int     `yaml:"max_minutes"`
	// LeaseSeconds is how long an instance outlives a worker that has died, where
	// the provider can renew a lifetime. Zero means 300.
	LeaseSeconds int `yaml:"lease_seconds"`
	// Templates maps the names that requests use to the provider's images.
	Templates map[string]Template `yaml:"templates"`

	// StateDir holds a small folder for each running back end. Workers sweep up
	// after those that share it. The default is among the temporary files.
	StateDir string `yaml:"-"`
	// Agent is the path of a sluice-agent for linux/amd64. The default is the one
	// beside the running program, or else on PATH.
	Agent string `yaml:"-"`
}

// A Template is an image that the provider keeps.
type Template struct {
	// Image is the provider's name for it. Empty means the provider's usual one.
	Image string `yaml:"image"`
	// Folders are what programs may read of it, besides /usr and /opt.
	Folders []string `yaml:"folders"`
	// Env holds NAME=value pairs, which override the sandbox's defaults.
	Env []string `yaml:"env"`
	// Languages adds to the built-in ones.
	Languages []Language `yaml:"languages"`
	// Agent is the path of this release's sluice-agent in the image. Empty has it
	// uploaded at each start.
	Agent string `yaml:"agent"`
}

// A Language says how source code is run, as in a template's recipe.
type Language struct {
	Name    string   `yaml:"name"`
	Aliases []string `yaml:"aliases"`
	File    string   `yaml:"file"`
	Run     []string `yaml:"run"`
}

// Validate reports each fault, by the setting's name. It reads no key.
func (c Config) Validate() error {
	var faults []error
	for setting, value := range map[string]float64{
		"max_memory_mb": float64(c.MaxMemoryMB), "max_cpus": c.MaxCPUs,
		"max_minutes": float64(c.MaxMinutes), "lease_seconds": float64(c.LeaseSeconds),
	} {
		if ok := 0 <= value && value <= 1<<24; !ok { // NaN too
			faults = append(faults, fmt.Errorf("%s is %v, and must be from 0 to %d", setting, value, 1<<24))
		}
	}
	for name, template := range c.Templates {
		if err := template.validate(); err != nil {
			faults = append(faults, fmt.Errorf("templates.%s.%w", name, err))
		}
	}
	return errors.Join(faults...)
}

// ownFolders are made afresh for each sandbox, or hold the instance's sockets.
var ownFolders = []string{"/dev", "/proc", "/sys", "/run", "/tmp", "/var/run", "/var/tmp", "/workspace", "/home/sandbox"}

func (t Template) validate() error {
	for _, folder := range t.Folders {
		overlaps := func(own string) bool {
			return strings.HasPrefix(own+"/", folder+"/") || strings.HasPrefix(folder, own+"/")
		}
		if !path.IsAbs(folder) || folder != path.Clean(folder) || folder == "/" || slices.ContainsFunc(ownFolders, overlaps) {
			return fmt.Errorf("folders: %q must be a plain absolute path, apart from %s", folder, strings.Join(ownFolders, ", "))
		}
	}
	if t.Agent != "" && !path.IsAbs(t.Agent) {
		return fmt.Errorf("agent: %q must be an absolute path", t.Agent)
	}
	if slices.ContainsFunc(t.Env, func(pair string) bool { return strings.IndexByte(pair, '=') < 1 }) {
		return errors.New("env: each entry must be of the form NAME=value")
	}
	if slices.ContainsFunc(t.Languages, func(l Language) bool { return l.Name == "" || l.File == "" || len(l.Run) == 0 }) {
		return errors.New("languages: each needs name, file and run")
	}
	return nil
}
