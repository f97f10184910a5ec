// Package cloudflare runs sandboxes in Cloudflare's containers. Cloudflare has
// no API for them, so this calls a Worker that the operator has deployed: the
// bridge of the npm package @cloudflare/sandbox 0.12.
//
// The bridge is Cloudflare's own code, which the tests can run. Using it pins that version, sends input as
// uploaded files, and gives no list of instances and no lifetime.
package cloudflare

import (
	"fmt"
	"net/http"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/hosted"
	"github.com/sluice-run/sluice/sandboxes/internal/provider"
	"github.com/sluice-run/sluice/sandboxes/internal/rest"
)

// Config sets the back end up. URL is the Worker's, and is required. The key is
// its SANDBOX_API_KEY, whose usual variable here is CLOUDFLARE_SANDBOX_API_KEY.
// The deployment fixes the size and the image, which templates call "deployed".
type Config struct {
	hosted.Config `yaml:",inline"`
	// InstanceNetwork is required. It is "closed" if the Worker sets enableInternet
	// to false, and "open" to accept containers that have a network.
	InstanceNetwork string `yaml:"instance_network"`
}

// New returns the back end. It makes no call to the Worker.
func New(cfg Config) (sandboxes.Backend, error) {
	key, err := provider.Key(cfg.Config, "CLOUDFLARE_SANDBOX_API_KEY")
	if err != nil {
		return nil, err
	}
	if cfg.URL == "" {
		return nil, fmt.Errorf("%w: set url to the address of your bridge Worker", sandboxes.ErrUnavailable)
	}
	base, err := provider.URL("url", cfg.URL)
	if err != nil {
		return nil, err
	}
	warnings, err := provider.Network(cfg.InstanceNetwork, "the Worker's Sandbox class sets enableInternet to false")
	if err != nil {
		return nil, err
	}
	api := rest.Client{
		Base: base + "/v1", Header: http.Header{"Authorization": {"Bearer " + key}}, Secrets: []string{key}, Classify: classify,
	}
	return provider.New(provider.Provider{
		Driver: &driver{api: api}, Image: deployed, Dir: workspace, NoStdin: true, NameIsID: true, Warnings: warnings,
		// The bounds are those of the largest instance type.
		Info: sandboxes.Info{
			Name: "cloudflare", Isolation: "microvm", Runtime: "cloudflare-containers", MaxCPUs: 4, MaxMemoryMB: 12 << 10, Root: true,
		},
	}, cfg.Config)
}
