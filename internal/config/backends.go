package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/cloudflare"
	"github.com/sluice-run/sluice/sandboxes/daytona"
	"github.com/sluice-run/sluice/sandboxes/e2b"
	"github.com/sluice-run/sluice/sandboxes/hosted"
	"github.com/sluice-run/sluice/sandboxes/modal"
	"github.com/sluice-run/sluice/sandboxes/vercel"
)

// The back ends that a worker can have.
var (
	// SelfHosted is in order of strength.
	SelfHosted = []string{"firecracker", "gvisor", "docker", "local"}
	Hosted     = []string{"e2b", "daytona", "modal", "vercel", "cloudflare"}
	Backends   = slices.Concat(SelfHosted, Hosted)
)

// Providers holds the settings of each hosted back end.
type Providers struct {
	E2B        e2b.Config        `yaml:"e2b"`
	Daytona    daytona.Config    `yaml:"daytona"`
	Modal      modal.Config      `yaml:"modal"`
	Vercel     vercel.Config     `yaml:"vercel"`
	Cloudflare cloudflare.Config `yaml:"cloudflare"`
}

// Shared returns, by name, the part of their settings that all have.
func (p *Providers) Shared() map[string]*hosted.Config {
	return map[string]*hosted.Config{
		"e2b": &p.E2B.Config, "daytona": &p.Daytona.Config, "modal": &p.Modal.Config,
		"vercel": &p.Vercel.Config, "cloudflare": &p.Cloudflare.Config,
	}
}

// Languages returns what the providers' templates of a name can run, and nil if
// there is none. An empty name means the default one.
func (p Providers) Languages(name string) (languages []sandboxes.Language) {
	shared, found := p.Shared(), false
	for _, provider := range Hosted {
		template, ok := shared[provider].Templates[cmp.Or(name, hosted.DefaultTemplate)]
		found = found || ok
		for _, language := range template.Languages {
			languages = append(languages, sandboxes.Language(language))
		}
	}
	if !found {
		return nil
	}
	return append(languages, sandboxes.BuiltinLanguages()...)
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
