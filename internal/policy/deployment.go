package policy

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/sluice-run/sluice/internal/access"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/plugins"
)

// Plugins lists the analyzers that policy may pick. A pushed plugin replaces
// the built-in one of its name.
func Plugins(pushed map[string]store.Revision) (all []Plugin) {
	for _, name := range plugins.BuiltinNames() {
		if _, replaced := pushed[name]; !replaced {
			all = append(all, Plugin{Name: name, Builtin: true})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(pushed)) {
		all = append(all, Plugin{Name: name, Digest: pushed[name].Digest})
	}
	return all
}

// Credentials says what the workers hold for a tenant.
func Credentials(workers []store.Worker, tenant string) (all access.Summary) {
	seen := map[string]bool{}
	for _, worker := range workers {
		var summary access.Summary
		if seen[string(worker.Access)] || json.Unmarshal(worker.Access, &summary) != nil {
			continue
		}
		seen[string(worker.Access)] = true
		summary = summary.For(tenant)
		all.Repositories = append(all.Repositories, summary.Repositories...)
		all.Secrets = append(all.Secrets, summary.Secrets...)
		all.Indexes = append(all.Indexes, summary.Indexes...)
	}
	return all
}
