// Package hosted holds the settings that the back ends of all providers share.
// It may import only package sandboxes.
package hosted

import "github.com/sluice-run/sluice/sandboxes"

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
	// Templates maps the names that requests use to the provider's images. The
	// one named "default" serves a request that names none.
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
	// Image is the provider's name for it.
	Image string `yaml:"image"`
	// Folders are what programs may read of it, besides /usr and /opt.
	Folders []string `yaml:"folders"`
	// Env holds NAME=value pairs, which override the sandbox's defaults.
	Env []string `yaml:"env"`
	// Languages adds to [sandboxes.BuiltinLanguages].
	Languages []Language `yaml:"languages"`
	// Agent is the path of this release's sluice-agent in the image. Empty has it
	// uploaded at each start.
	Agent string `yaml:"agent"`
}

// A Language is a [sandboxes.Language] as a configuration file has it.
type Language struct {
	Name    string   `yaml:"name"`
	Aliases []string `yaml:"aliases"`
	File    string   `yaml:"file"`
	Run     []string `yaml:"run"`
}

var _ = sandboxes.Language(Language{})
