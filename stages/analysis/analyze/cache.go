package analyze

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	"github.com/sluice-run/sluice/plugins"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// Unusable says why an analyzer that policy named cannot be had. It is safe to show.
type Unusable string

func (u Unusable) Error() string { return string(u) }

// A PluginCache keeps the plugins that have been loaded, by digest. It is safe for concurrent use.
type PluginCache struct {
	Host *plugins.Host
	// Fetch returns a pushed module, or an [Unusable] error. If it is nil there are none.
	Fetch func(ctx context.Context, name, digest string) ([]byte, error)

	mu     sync.Mutex
	loaded map[string]*shelved
	clock  int
}

type shelved struct {
	load func() (*plugins.Plugin, error)
	used int
}

// maxShelved is well above the number of plugins that one execution uses, so
// the one that is dropped is not in use.
const maxShelved = 64

// pick returns the analyzers that admission chose. An advisory one that cannot
// be had is in failed instead, with the cause.
func (s *PluginCache) pick(ctx context.Context, entry *sluicev1.Entry) (uses []plugins.Use, failed map[string]string, _ error) {
	failed = map[string]string{}
	for _, analyzer := range entry.Result.Grant.Analyzers {
		plugin, err := s.get(ctx, analyzer.Name, analyzer.Digest)
		if errors.As(err, new(Unusable)) && analyzer.Advisory {
			failed[analyzer.Name] = err.Error()
			continue
		}
		use := plugins.Use{Plugin: plugin, Advisory: analyzer.Advisory}
		if settings := entry.AnalyzerSettings[analyzer.Name]; err == nil && settings != nil {
			err = json.Unmarshal(settings, &use.Settings)
		}
		if err != nil {
			return nil, nil, err
		}
		uses = append(uses, use)
	}
	return uses, failed, nil
}

func (s *PluginCache) get(ctx context.Context, name, digest string) (*plugins.Plugin, error) {
	if builtin := s.Host.Builtin(name); builtin != nil && (digest == "" || digest == builtin.Digest()) {
		return builtin, nil
	}
	if digest == "" || s.Fetch == nil {
		return nil, Unusable(fmt.Sprintf("policy names the analyzer %s, which has not been pushed", name))
	}
	s.mu.Lock()
	entry := s.loaded[digest]
	if entry == nil {
		entry = &shelved{load: sync.OnceValues(func() (*plugins.Plugin, error) { return s.load(context.WithoutCancel(ctx), name, digest) })}
		s.shelve(digest, entry)
	}
	s.clock++
	entry.used = s.clock
	s.mu.Unlock()
	plugin, err := entry.load()
	if err != nil {
		s.mu.Lock()
		delete(s.loaded, digest)
		s.mu.Unlock()
	}
	return plugin, err
}

func (s *PluginCache) shelve(digest string, entry *shelved) {
	if s.loaded == nil {
		s.loaded = map[string]*shelved{}
	}
	if len(s.loaded) == maxShelved {
		var oldest string
		for candidate, kept := range s.loaded {
			if oldest == "" || kept.used < s.loaded[oldest].used {
				oldest = candidate
			}
		}
		go func(dropped *shelved) {
			if plugin, err := dropped.load(); err == nil {
				plugin.Close()
			}
		}(s.loaded[oldest])
		delete(s.loaded, oldest)
	}
	s.loaded[digest] = entry
}

func (s *PluginCache) load(ctx context.Context, name, digest string) (*plugins.Plugin, error) {
	module, err := s.Fetch(ctx, name, digest)
	if err != nil {
		return nil, err
	}
	if plugins.Digest(module) != digest {
		return nil, Unusable(fmt.Sprintf("the stored module of analyzer %s does not have the digest %s", name, digest))
	}
	plugin, err := s.Host.Load(ctx, module)
	if err != nil {
		return nil, Unusable(fmt.Sprintf("analyzer %s cannot be loaded: %v", name, err))
	}
	return plugin, nil
}
