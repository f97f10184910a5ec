package vercel

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/provider"
	"github.com/sluice-run/sluice/sandboxes/internal/rest"
)

// memoryPerCPU is the only way to buy memory, in MiB.
const memoryPerCPU = 2048

// A driver makes what Vercel calls a sandbox, which has a name, and uses its
// first session, which is one boot of it.
type driver struct {
	api                   rest.Client
	team, project, region string
	longest               time.Duration
}

type networkPolicy struct {
	Mode string `json:"mode"`
}

var denyAll = networkPolicy{Mode: "deny-all"}

// A creation is Vercel's account of what it made.
type creation struct {
	Sandbox struct {
		Persistent    bool
		NetworkPolicy networkPolicy
	}
	Session struct {
		ID, Region    string
		Timeout       int64
		NetworkPolicy networkPolicy
	}
	Routes []struct{}
}

func (d driver) Create(ctx context.Context, order provider.Order) (provider.Instance, error) {
	name, asked := "sluice-"+order.Name, time.Now()
	api := d.api
	api.Classify = classifyCreate
	var made creation
	_, err := api.Do(ctx, d.request(http.MethodPost, "/v3/sandboxes", nil, map[string]any{
		"projectId": d.project, "name": name, "image": order.Image, "tags": order.Tags,
		"resources": map[string]int{"vcpus": vcpus(order.Limits)}, "timeout": order.Lifetime.Milliseconds(),
		"region": d.region, "failoverRegions": []string{},
		"persistent": false, "ports": []int{}, "networkPolicy": denyAll,
	}), &made)
	if err != nil {
		return nil, err
	}
	if fault := d.fault(made); fault != "" {
		return nil, fmt.Errorf("%w: Vercel made an instance that %s", sandboxes.ErrUnavailable, fault)
	}
	i := &instance{driver: d, name: name, path: "/v2/sandboxes/sessions/" + url.PathEscape(made.Session.ID), asked: asked}
	i.driver.api.Classify = classifySession
	i.timeout.Store(made.Session.Timeout)
	return i, nil
}

// fault says how an instance differs from the order, where that is unsafe.
func (d driver) fault(made creation) string {
	switch {
	case cmp.Or(made.Session.NetworkPolicy, made.Sandbox.NetworkPolicy) != denyAll:
		return "may have a network"
	case made.Sandbox.Persistent:
		return "keeps its disk"
	case len(made.Routes) > 0:
		return "has public ports"
	case made.Session.Region != d.region:
		return fmt.Sprintf("is in the region %.40q", made.Session.Region)
	}
	return ""
}

// vcpus returns the smallest size that fits: one CPU, or an even number.
func vcpus(limits sandboxes.Limits) int {
	n := int(math.Ceil(max(limits.CPUs, float64(limits.MemoryMB)/memoryPerCPU)))
	if n <= 1 {
		return 1
	}
	return n + n%2
}

func classifyCreate(e *rest.Error) error {
	refused := e.Status == http.StatusBadRequest || e.Status == http.StatusNotFound
	if message := strings.ToLower(e.Message); refused && (strings.Contains(message, "image") || strings.Contains(message, "vcpus")) {
		return sandboxes.ErrUnsupported
	}
	return nil
}

func classifySession(e *rest.Error) error {
	if e.Status == http.StatusGone || e.Status == http.StatusNotFound || strings.Contains(string(e.Body), `"sandbox_stopping"`) {
		return provider.ErrGone
	}
	return nil
}

// List includes those that have stopped, whose names Vercel keeps until they are deleted.
func (d driver) List(ctx context.Context) ([]provider.Listed, error) {
	return rest.Pages(func(cursor string) (found []provider.Listed, next string, err error) {
		query := url.Values{"project": {d.project}, "tags": {provider.Marker + ":1"}, "limit": {"50"}}
		if cursor != "" {
			query.Set("cursor", cursor)
		}
		var page struct {
			Sandboxes []struct {
				Name string
				Tags map[string]string
			}
			Pagination struct{ Next string }
		}
		_, err = d.api.Do(ctx, d.request(http.MethodGet, "/v2/sandboxes", query, nil), &page)
		for _, s := range page.Sandboxes {
			found = append(found, provider.Listed{ID: s.Name, Tags: s.Tags})
		}
		return found, page.Pagination.Next, err
	})
}

func (d driver) Delete(ctx context.Context, name string) error {
	query := url.Values{"projectId": {d.project}, "deleteOrphanSnapshots": {"true"}}
	_, err := d.api.Do(ctx, d.request(http.MethodDelete, "/v2/sandboxes/"+url.PathEscape(name), query, nil), nil)
	if rest.Status(err) == http.StatusNotFound {
		return provider.ErrGone
	}
	return err
}

// request names the team, as every call must.
func (d driver) request(method, path string, query url.Values, body any) rest.Request {
	if query == nil {
		query = url.Values{}
	}
	query.Set("teamId", d.team)
	return rest.Request{Method: method, Path: path, Query: query, JSON: body}
}
