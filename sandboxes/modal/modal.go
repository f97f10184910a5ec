// Package modal runs sandboxes on Modal, through its Go SDK.
//
// It is the only provider's SDK that is linked in: Modal says that its gRPC API is not public and may
// change, while the others need a few REST calls each. The SDK adds about 12 MB to the program, and 1.3 ms
// to every start.
package modal

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"time"

	sdk "github.com/modal-labs/modal-client/go"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/hosted"
	"github.com/sluice-run/sluice/sandboxes/internal/provider"
)

// Config sets the back end up. The key is a token's secret, whose usual variable
// is MODAL_TOKEN_SECRET. A template's image is a public container image, or the
// id of one that Modal has built, which begins with "im-".
type Config struct {
	hosted.Config `yaml:",inline"`
	// TokenID is the token's public half. The default is the variable MODAL_TOKEN_ID.
	TokenID string `yaml:"token_id"`
	// App holds the instances, and is created if it is missing. The default is "sluice".
	App string `yaml:"app"`
	// Environment is the app's. The default is the workspace's own.
	Environment string `yaml:"environment"`
	// Runtime is "gvisor", the default, or "vm".
	Runtime string `yaml:"runtime"`
}

// New returns the back end. It makes no call to Modal.
func New(cfg Config) (sandboxes.Backend, error) {
	secret, err := provider.Key(cfg.Config, "MODAL_TOKEN_SECRET")
	if err != nil {
		return nil, err
	}
	runtime := sdk.SandboxRuntime(cmp.Or(cfg.Runtime, "gvisor"))
	isolation, known := map[sdk.SandboxRuntime]string{
		sdk.SandboxRuntimeGVisor: "userspace-kernel", sdk.SandboxRuntimeVM: "microvm",
	}[runtime]
	if !known {
		return nil, fmt.Errorf("%w: runtime must be gvisor or vm", sandboxes.ErrUnavailable)
	}
	// The SDK obeys this variable above all else.
	variable := os.Getenv("MODAL_SERVER_URL")
	if cfg.URL, err = provider.URL("url", cmp.Or(cfg.URL, variable, "https://api.modal.com:443")); err != nil {
		return nil, err
	}
	if variable != "" && variable != cfg.URL {
		return nil, fmt.Errorf("%w: the variable MODAL_SERVER_URL would take the place of url: unset one of them", sandboxes.ErrUnavailable)
	}
	client, err := connect(cfg, secret)
	if err != nil {
		return nil, err
	}
	backend, err := provider.New(provider.Provider{
		Driver: &driver{client: client, secret: secret, appName: cmp.Or(cfg.App, "sluice"), region: cfg.Region, runtime: runtime},
		Info: sandboxes.Info{
			Name: "modal", Isolation: isolation, Runtime: "modal-" + string(runtime), MaxLifetime: 24 * time.Hour, Root: true,
		},
		Image: "node:24-bookworm", // which also has Python, bash and git
	}, cfg.Config)
	if err != nil {
		client.Close()
	}
	return backend, err
}

func connect(cfg Config, secret string) (*sdk.Client, error) {
	params := sdk.ClientParams{
		TokenID: cmp.Or(cfg.TokenID, os.Getenv("MODAL_TOKEN_ID")), TokenSecret: secret, Environment: cfg.Environment,
		Logger: slog.New(slog.DiscardHandler),
		// Past this, another back end serves the caller better.
		MaxThrottleWait: new(2 * time.Second),
	}
	if params.TokenID == "" {
		return nil, fmt.Errorf("%w: set token_id, or the variable MODAL_TOKEN_ID", sandboxes.ErrUnavailable)
	}
	// A profile is the SDK's only other way to take an address, and keeps it from
	// reading ~/.modal.toml. Its type is not exported, but its fields are.
	params.Config = emptyLike(params.Config)
	profiles, name := *params.Config, cmp.Or(os.Getenv("MODAL_PROFILE"), "sluice")
	profile := profiles[name]
	profile.ServerURL, profile.Active = cfg.URL, true
	profiles[name] = profile
	return sdk.NewClientWithOptions(&params)
}

func emptyLike[M ~map[string]V, V any](*M) *M { return &M{} }
