package analyze

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"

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

	once   sync.Once
	loaded *lru.Cache[string, loader]
}

// A loader loads a plugin at its first call, and gives later callers the same outcome.
type loader func() (*plugins.Plugin, error)

// maxCached is well above the number of plugins that one execution uses, so
// the one that is dropped is not in use.
const maxCached = 64

// pick returns the analyzers that admission chose. An advisory one that cannot
// be had is in failed instead, with the cause.
func (c *PluginCache) pick(ctx context.Context, entry *sluicev1.Entry) (uses []plugins.Use, failed map[string]string, _ error) {
	failed = map[string]string{}
	for _, analyzer := range entry.Result.Grant.Analyzers {
		plugin, err := c.get(ctx, analyzer.Name, analyzer.Digest)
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

func (c *PluginCache) get(ctx context.Context, name, digest string) (*plugins.Plugin, error) {
	if builtin := c.Host.Builtin(name); builtin != nil && (digest == "" || digest == builtin.Digest()) {
		return builtin, nil
	}
	if digest == "" || c.Fetch == nil {
		return nil, Unusable(fmt.Sprintf("policy names the analyzer %s, which has not been pushed", name))
	}
	c.once.Do(func() {
		c.loaded, _ = lru.NewWithEvict(maxCached, closeEvicted) // It fails only for a size below 1.
	})
	load, cached := c.loaded.Get(digest)
	if !cached {
		load = sync.OnceValues(func() (*plugins.Plugin, error) {
			plugin, err := c.load(context.WithoutCancel(ctx), name, digest)
			if err != nil {
				c.loaded.Remove(digest) // The next execution tries again.
			}
			return plugin, err
		})
		if earlier, raced, _ := c.loaded.PeekOrAdd(digest, load); raced {
			load = earlier
		}
	}
	return load()
}

// closeEvicted does not wait, since the plugin may still be loading.
func closeEvicted(_ string, load loader) {
	go func() {
		if plugin, err := load(); err == nil {
			plugin.Close()
		}
	}()
}

func (c *PluginCache) load(ctx context.Context, name, digest string) (*plugins.Plugin, error) {
	module, err := c.Fetch(ctx, name, digest)
	if err != nil {
		return nil, err
	}
	if plugins.Digest(module) != digest {
		return nil, Unusable(fmt.Sprintf("the stored module of analyzer %s does not have the digest %s", name, digest))
	}
	plugin, err := c.Host.Load(ctx, module)
	if err != nil {
		return nil, Unusable(fmt.Sprintf("analyzer %s cannot be loaded: %v", name, err))
	}
	return plugin, nil
}
