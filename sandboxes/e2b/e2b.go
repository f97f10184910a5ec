// Package e2b runs each sandbox in a Firecracker microVM that is rented from E2B.
package e2b

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/hosted"
	"github.com/sluice-run/sluice/sandboxes/internal/provider"
	"github.com/sluice-run/sluice/sandboxes/internal/rest"
)

// Config sets the back end up. The zero value works, given E2B_API_KEY.
type Config struct {
	hosted.Config `yaml:",inline"`
	// SandboxURL is where every instance's daemon is reached. Empty finds it from
	// the domain that the API names.
	SandboxURL string `yaml:"sandbox_url"`
}

// New returns the back end, whose sandboxes are [sandboxes.Pauser]s. Whether the
// key works shows when the first one starts.
func New(config Config) (sandboxes.Backend, error) {
	key, err := provider.Key(config.Config, "E2B_API_KEY")
	if err != nil {
		return nil, err
	}
	d := &driver{api: rest.Client{Header: http.Header{"X-Api-Key": {key}}, Secrets: []string{key}, Classify: classify}}
	if d.api.Base, err = provider.URL("url", cmp.Or(config.URL, "https://api."+usualDomain)); err != nil {
		return nil, err
	}
	if config.SandboxURL != "" {
		if d.sandboxURL, err = provider.URL("sandbox_url", config.SandboxURL); err != nil {
			return nil, err
		}
	}
	return provider.New(provider.Provider{
		Driver: d, Extends: true,
		// An hour is the smallest plan's limit.
		Info: sandboxes.Info{Name: "e2b", Isolation: "microvm", Runtime: "firecracker", Pauses: true, Root: true, MaxLifetime: time.Hour},
		// E2B's own default, "base", has half the memory of a default grant.
		Image: "code-interpreter-v1",
	}, config.Config)
}

const (
	usualDomain   = "e2b.app"
	createTimeout = time.Minute
)

// A driver speaks to the control plane.
type driver struct {
	api        rest.Client
	sandboxURL string
}

func classify(e *rest.Error) error {
	switch {
	case e.Status == http.StatusNotFound:
		return provider.ErrGone
	case e.Status == http.StatusTooManyRequests && e.Header.Get("Retry-After") == "":
		return sandboxes.ErrFull
	}
	return nil
}

// Create implements [provider.Driver].
func (d *driver) Create(ctx context.Context, order provider.Order) (provider.Instance, error) {
	ctx, cancel := context.WithTimeout(ctx, createTimeout)
	defer cancel()
	api := d.api
	api.Classify = func(e *rest.Error) error {
		if e.Status == http.StatusNotFound || e.Status == http.StatusBadRequest { // the template, or the lifetime
			return sandboxes.ErrUnsupported
		}
		return classify(e)
	}
	var reply access
	_, err := api.Do(ctx, rest.Request{Method: http.MethodPost, Path: "/v2/sandboxes", JSON: map[string]any{
		"templateID": order.Image, "metadata": order.Tags, "timeout": int(order.Lifetime.Seconds()),
		"allow_internet_access": false, "network": map[string]any{"allowPublicTraffic": false},
		"autoPause": false, "autoResume": map[string]any{"enabled": false},
	}}, &reply)
	if err != nil {
		return nil, err
	}
	i := &instance{driver: d, id: reply.SandboxID}
	return i, i.reach(reply)
}

// access is the reply to a create or a resume.
type access struct {
	SandboxID       string `json:"sandboxID"`
	EnvdAccessToken string `json:"envdAccessToken"`
	Domain          string `json:"domain"`
}

var hostName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9.-]*$`)

// daemonURL returns the address of an instance's daemon.
func (d *driver) daemonURL(a access) (string, error) {
	_, apiDomain, _ := strings.Cut(d.api.Base, "://api.")
	switch domain := cmp.Or(a.Domain, apiDomain); {
	case a.EnvdAccessToken == "":
		return "", fmt.Errorf("%w: E2B left the instance's daemon open to anyone; rebuild the template", sandboxes.ErrUnavailable)
	case !hostName.MatchString(a.SandboxID):
		return "", fmt.Errorf("%w: E2B gave no usable id for the instance", sandboxes.ErrUnavailable)
	case d.sandboxURL != "":
		return d.sandboxURL, nil
	case domain == usualDomain:
		return "https://sandbox." + domain, nil
	case hostName.MatchString(domain):
		return "https://" + daemonPort + "-" + a.SandboxID + "." + domain, nil
	}
	return "", fmt.Errorf("%w: E2B named no domain for the instance; set sandbox_url", sandboxes.ErrUnavailable)
}

// List implements [provider.Driver].
func (d *driver) List(ctx context.Context) ([]provider.Listed, error) {
	return rest.Pages(func(cursor string) (listed []provider.Listed, next string, err error) {
		query := url.Values{"metadata": {provider.Marker + "=1"}, "state": {"running,paused"}, "limit": {"100"}}
		if cursor != "" {
			query.Set("nextToken", cursor)
		}
		var page []struct {
			SandboxID string            `json:"sandboxID"`
			Metadata  map[string]string `json:"metadata"`
		}
		header, err := d.api.Do(ctx, rest.Request{Method: http.MethodGet, Path: "/v2/sandboxes", Query: query}, &page)
		for _, item := range page {
			listed = append(listed, provider.Listed{ID: item.SandboxID, Tags: item.Metadata})
		}
		return listed, header.Get("X-Next-Token"), err
	})
}

// Delete implements [provider.Driver].
func (d *driver) Delete(ctx context.Context, id string) error {
	_, err := d.api.Do(ctx, rest.Request{Method: http.MethodDelete, Path: "/sandboxes/" + url.PathEscape(id)}, nil)
	return err
}
