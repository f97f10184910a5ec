// Package daytona runs sandboxes on Daytona, through its REST API and the
// toolbox in each of its instances.
package daytona

import (
	"cmp"
	"fmt"
	"net/http"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/hosted"
	"github.com/sluice-run/sluice/sandboxes/internal/provider"
	"github.com/sluice-run/sluice/sandboxes/internal/rest"
)

// Config sets the back end up. The key's usual variable is DAYTONA_API_KEY, a
// region is one of Daytona's targets, and a template's image is a snapshot.
type Config struct {
	hosted.Config `yaml:",inline"`
	// InstanceNetwork is required. It is "closed" for an organisation of tier 3 or
	// above, which may block an instance's network. "open" accepts the policy that
	// Daytona sets for the lower tiers.
	InstanceNetwork string `yaml:"instance_network"`
	// Class is "container", the default, or "linux-vm", which can also pause.
	Class string `yaml:"class"`
}

const (
	container = "container"
	linuxVM   = "linux-vm"
)

// New returns the back end. It makes no call to Daytona.
func New(cfg Config) (sandboxes.Backend, error) {
	key, err := provider.Key(cfg.Config, "DAYTONA_API_KEY")
	if err != nil {
		return nil, err
	}
	base, err := provider.URL("url", cmp.Or(cfg.URL, "https://app.daytona.io/api"))
	if err != nil {
		return nil, err
	}
	warnings, err := provider.Network(cfg.InstanceNetwork, "the organisation is of tier 3 or above")
	if err != nil {
		return nil, err
	}
	info := sandboxes.Info{Name: "daytona", Isolation: "container", Runtime: "daytona", MaxMemoryMB: 8 << 10, MaxCPUs: 4}
	switch cfg.Class = cmp.Or(cfg.Class, container); cfg.Class {
	case container:
	case linuxVM:
		info.Isolation, info.Pauses = "microvm", true
	default:
		return nil, fmt.Errorf("%w: class must be %s or %s", sandboxes.ErrUnavailable, container, linuxVM)
	}
	api := rest.Client{Base: base, Header: http.Header{"Authorization": {"Bearer " + key}}, Secrets: []string{key}}
	return provider.New(provider.Provider{
		Driver: driver{api: api, class: cfg.Class, target: cfg.Region, blockNetwork: cfg.InstanceNetwork == "closed"},
		Info:   info, Image: stock, Warnings: warnings,
		// A paused instance's time runs on, so it needs all of it from the start.
		Extends: !info.Pauses,
	}, cfg.Config)
}
