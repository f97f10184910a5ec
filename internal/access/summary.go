package access

import "slices"

// A Summary is what admission policy may know of the configured credentials.
type Summary struct {
	Repositories []RepositorySummary `json:"repositories"`
	Secrets      []SecretSummary     `json:"secrets"`
	Indexes      []IndexSummary      `json:"indexes"`
}

// A RepositorySummary is a canonical URL prefix that has a credential.
type RepositorySummary struct {
	// Prefix ends in a slash. It covers a repository whose canonical URL, with
	// a slash added, begins with it.
	Prefix       string   `json:"prefix"`
	Tenants      []string `json:"tenants"`
	PullRequests bool     `json:"pull_requests"`
}

// A SecretSummary is a secret's name and where it may go.
type SecretSummary struct {
	Name     string   `json:"name"`
	Tenants  []string `json:"tenants"`
	Hosts    []string `json:"hosts"`
	Variable bool     `json:"variable"`
}

// An IndexSummary is a package index. Its Kind is "pip", "npm" or "apt".
type IndexSummary struct {
	Kind    string   `json:"kind"`
	URL     string   `json:"url"`
	Tenants []string `json:"tenants"`
}

// For returns the part of a summary that one tenant may use.
func (s Summary) For(tenant string) Summary {
	return Summary{
		Repositories: filter(s.Repositories, func(r RepositorySummary) bool { return Serves(r.Tenants, tenant) }),
		Secrets:      filter(s.Secrets, func(r SecretSummary) bool { return Serves(r.Tenants, tenant) }),
		Indexes:      filter(s.Indexes, func(r IndexSummary) bool { return Serves(r.Tenants, tenant) }),
	}
}

func filter[T any](list []T, keep func(T) bool) []T {
	return slices.DeleteFunc(append([]T{}, list...), func(v T) bool { return !keep(v) })
}

// Serves reports whether a credential's list of tenants covers tenant. "*" covers all.
func Serves(tenants []string, tenant string) bool {
	return slices.Contains(tenants, tenant) || slices.Contains(tenants, "*")
}
