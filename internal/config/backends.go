package config

import (
	"errors"
	"fmt"
	"slices"

	"github.com/sluice-run/sluice/sandboxes/e2b"
	"github.com/sluice-run/sluice/sandboxes/hosted"
)

// The back ends that a worker can have.
var (
	// SelfHosted is in order of strength.
	SelfHosted = []string{"firecracker", "gvisor", "docker", "local"}
	Hosted     = []string{"e2b"}
	Backends   = slices.Concat(SelfHosted, Hosted)
)

// Providers holds the settings of each hosted back end.
type Providers struct {
	E2B e2b.Config `yaml:"e2b"`
}

// Shared returns, by name, the part of their settings that all have.
func (p *Providers) Shared() map[string]*hosted.Config {
	return map[string]*hosted.Config{"e2b": &p.E2B.Config}
}

func (p Providers) validate() error {
	var faults []error
	for name, shared := range p.Shared() {
		if err := shared.Validate(); err != nil {
			faults = append(faults, fmt.Errorf("dispatch.%s: %w", name, err))
		}
	}
	return errors.Join(faults...)
}
