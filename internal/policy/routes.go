package policy

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/internal/suggest"
	"github.com/sluice-run/sluice/sandboxes"
)

// A route is one of the default bundle's settings.backends.routes. Only Rego
// acts on it. It is read here to find mistakes, because a route with a misspelt
// name would never match, and its work would quietly go elsewhere.
type route struct {
	When     json.RawMessage
	Order    []string
	Weights  map[string]float64
	Cheapest bool
}

func (p *Policy) checkRoutes() error {
	var settings struct {
		Backends struct {
			Order      []string          `json:"order"`
			NoFallback []string          `json:"no_fallback"`
			Routes     []json.RawMessage `json:"routes"`
		} `json:"backends"`
	}
	if err := p.engine.Data("settings", &settings); err != nil {
		return err
	}
	backends := settings.Backends
	faults := []error{
		within("settings.backends.order", among(backends.Order, request.Backends)),
		within("settings.backends.no_fallback", among(backends.NoFallback, request.Backends)),
	}
	for i, text := range backends.Routes {
		faults = append(faults, within(fmt.Sprintf("settings.backends.routes, route %d", i+1), checkRoute(text)))
	}
	return errors.Join(faults...)
}

func checkRoute(text []byte) error {
	var r route
	const names, flag = "a list of names", "true or false"
	err := decodeFields(text, map[string]field{
		"when":     {&r.When, "a mapping"},
		"order":    {&r.Order, names},
		"weights":  {&r.Weights, "a number for each back end"},
		"cheapest": {&r.Cheapest, flag},
	})
	var languages []string
	if err == nil && r.When != nil {
		err = within("when", decodeFields(r.When, map[string]field{
			"tenants":       {new([]string), names},
			"callers":       {new([]string), names},
			"templates":     {new([]string), names},
			"languages":     {&languages, names},
			"labels":        {new(map[string]string), "a mapping to quoted text"},
			"max_bytes":     {new(uint64), "a whole number"},
			"harmless":      {new(bool), flag},
			"names_backend": {new(bool), flag},
		}))
	}
	if err != nil {
		return err
	}
	for _, name := range languages {
		if known, ok := (sandboxes.Template{}).Language(name); ok && known.Name != name {
			return fmt.Errorf("when: languages: write %s as %s", suggest.Quote(name), known.Name)
		}
	}
	switch weights := slices.Collect(maps.Values(r.Weights)); {
	case len(r.Order) == 0:
		return errors.New("`order` must list at least one back end")
	case r.Cheapest && len(weights) > 0:
		return errors.New("it may have `weights` or `cheapest`, but not both")
	case len(weights) > 0 && slices.Min(weights) < 0:
		return errors.New("a weight may not be negative")
	}
	return errors.Join(within("order", among(r.Order, request.Backends)),
		within("weights must name back ends of its order", among(slices.Sorted(maps.Keys(r.Weights)), r.Order)))
}

// A field says where to decode a value to, and what form the value must have.
type field struct {
	into any
	form string
}

func decodeFields(text []byte, fields map[string]field) error {
	var given map[string]json.RawMessage
	if json.Unmarshal(text, &given) != nil || given == nil {
		return errors.New("it must be a mapping")
	}
	names := slices.Sorted(maps.Keys(given))
	if err := among(names, slices.Sorted(maps.Keys(fields))); err != nil {
		return err
	}
	for _, name := range names {
		if bytes.Equal(given[name], []byte("null")) || json.Unmarshal(given[name], fields[name].into) != nil {
			return fmt.Errorf("%s must be %s", name, fields[name].form)
		}
	}
	return nil
}

func among(names, known []string) error {
	for _, name := range names {
		if !slices.Contains(known, name) {
			return fmt.Errorf("there is no %s: %s", suggest.Quote(name), suggest.Hint(name, known))
		}
	}
	return nil
}

func within(place string, err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", place, err)
	}
	return nil
}
