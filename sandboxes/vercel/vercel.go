// Package vercel runs sandboxes on Vercel Sandbox, through its REST API.
package vercel

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/hosted"
	"github.com/sluice-run/sluice/sandboxes/internal/provider"
	"github.com/sluice-run/sluice/sandboxes/internal/rest"
)

// Config sets the back end up. The key is an access token, whose usual variable
// is VERCEL_TOKEN. A template's image is one in Vercel's container registry.
type Config struct {
	hosted.Config `yaml:",inline"`
	// TeamID and ProjectID say who pays. They default to the variables
	// VERCEL_TEAM_ID and VERCEL_PROJECT_ID.
	TeamID    string `yaml:"team_id"`
	ProjectID string `yaml:"project_id"`
}

// New returns the back end. It makes no call to Vercel.
func New(cfg Config) (sandboxes.Backend, error) {
	key, err := provider.Key(cfg.Config, "VERCEL_TOKEN")
	if err != nil {
		return nil, err
	}
	base, err := provider.URL("url", cmp.Or(cfg.URL, "https://vercel.com/api"))
	if err != nil {
		return nil, err
	}
	d := driver{
		api:  rest.Client{Base: base, Header: http.Header{"Authorization": {"Bearer " + key}}, Secrets: []string{key}},
		team: cmp.Or(cfg.TeamID, os.Getenv("VERCEL_TEAM_ID")), project: cmp.Or(cfg.ProjectID, os.Getenv("VERCEL_PROJECT_ID")),
		region: cmp.Or(cfg.Region, "iad1"), longest: time.Duration(cmp.Or(cfg.MaxMinutes, 45)) * time.Minute,
	}
	if d.team == "" || d.project == "" {
		return nil, fmt.Errorf("%w: set team_id and project_id, or the variables VERCEL_TEAM_ID and VERCEL_PROJECT_ID",
			sandboxes.ErrUnavailable)
	}
	return provider.New(provider.Provider{
		Driver: d, Image: "vercel/sandbox/universal:latest", Extends: true,
		// The default bounds are those of the Hobby plan.
		Info: sandboxes.Info{
			Name: "vercel", Isolation: "microvm", Runtime: "firecracker", Region: d.region,
			MaxCPUs: 4, MaxMemoryMB: 4 * memoryPerCPU, MaxLifetime: d.longest, Root: true,
		},
	}, cfg.Config)
}
