// Package admin is the API of those who run Sluice and answer for it: policy,
// plugins, templates, approvals, usage and audit. Requests and replies are JSON
// on sluice.admin.v1.<operation>, and each role's NATS account imports only its
// own operations. It knows no stage.
package admin

import (
	"encoding/json"
	"time"

	"github.com/sluice-run/sluice/internal/audit"
	"github.com/sluice-run/sluice/internal/policy"
	"github.com/sluice-run/sluice/internal/store"
)

// The operations.
var (
	PutBlob    = Op[Chunk, None]{"blob-put"}
	GetBlob    = Op[Chunk, Chunk]{"blob-get"}
	DeleteBlob = Op[Chunk, None]{"blob-delete"}

	PushPolicy   = Op[PolicyPush, store.Revision]{"policy-push"}
	GetPolicy    = Op[Ref, PolicyFiles]{"policy-get"}
	ReplayPolicy = Op[Replay, Replayed]{"policy-replay"}
	PushPlugin   = Op[PluginPush, Named]{"plugin-push"}
	PushTemplate = Op[Named, None]{"template-push"}
	List         = Op[Ref, map[string]store.History]{"list"}
	Rollback     = Op[Ref, store.Revision]{"rollback"}
	Remove       = Op[Ref, None]{"remove"}

	Approvals = Op[Target, []Held]{"approvals"}
	Review    = Op[Target, Reviewed]{"review"}
	Approve   = Op[Target, Held]{"approve"}
	Reject    = Op[Target, Held]{"reject"}
	Halt      = Op[Target, Count]{"halt"}
	Purge     = Op[Target, Count]{"purge"}

	Usage       = Op[UsageQuery, []audit.Total]{"usage"}
	SearchAudit = Op[audit.Search, audit.Found]{"audit-search"}
	ExportAudit = Op[audit.Export, audit.Exported]{"audit-export"}
	GetStatus   = Op[None, Status]{"status"}
)

// None is an empty request or reply.
type None struct{}

// A Chunk is part of a bundle, plugin or template, named by its digest.
type Chunk struct {
	Kind   string `json:"kind"`
	Digest string `json:"digest"`
	Offset int64  `json:"offset"`
	Data   []byte `json:"data,omitempty"`
	Last   bool   `json:"last,omitempty"`
}

// A Ref names a policy, plugin or template, and perhaps one revision of it.
type Ref struct {
	Kind string `json:"kind,omitempty"`
	Name string `json:"name,omitempty"`
	// Digest may be cut short. For a policy it may also be "live" or "shadow".
	Digest string `json:"digest,omitempty"`
}

// Named is a revision with its name.
type Named struct {
	Name string `json:"name"`
	store.Revision
}

// A PolicyPush publishes a packed bundle.
type PolicyPush struct {
	Bundle    []byte `json:"bundle"`
	Shadow    bool   `json:"shadow,omitempty"`
	Comment   string `json:"comment,omitempty"`
	Signature string `json:"signature,omitempty"`
	// Replaces, if set, is the digest that the live policy must still have.
	Replaces string `json:"replaces,omitempty"`
}

// PolicyFiles is one revision, packed.
type PolicyFiles struct {
	Digest string `json:"digest"`
	Bundle []byte `json:"bundle"`
}

// A Replay asks for a candidate to be run over past executions, newest first.
type Replay struct {
	Bundle []byte       `json:"bundle"`
	Filter audit.Filter `json:"filter"`
	// Before is the Next of the reply before.
	Before uint64 `json:"before,omitempty"`
	Limit  int    `json:"limit"`
}

// Replayed is one page of a replay. Next is zero after the last.
type Replayed struct {
	Compared int `json:"compared"`
	// Skipped counts executions that were never judged, or whose request is gone.
	Skipped int      `json:"skipped"`
	Changes []Change `json:"changes"`
	Next    uint64   `json:"next,omitempty"`
}

// A Change is an execution that the candidate would treat differently.
type Change struct {
	Tenant      string              `json:"tenant"`
	ID          string              `json:"id"`
	Accepted    time.Time           `json:"accepted"`
	Differences []policy.Difference `json:"differences"`
}

// A PluginPush publishes a module that has been stored with [PutBlob].
type PluginPush struct {
	Digest    string `json:"digest"`
	Comment   string `json:"comment,omitempty"`
	Signature string `json:"signature,omitempty"`
}

// A Target selects executions. The tenant may be left out when an id is unique.
type Target struct {
	Tenant  string `json:"tenant,omitempty"`
	ID      string `json:"id,omitempty"`
	User    string `json:"user,omitempty"`
	Comment string `json:"comment,omitempty"`
}

// Held describes an execution that is, or was, waiting for approval.
type Held struct {
	Tenant  string    `json:"tenant"`
	ID      string    `json:"id"`
	Caller  string    `json:"caller"`
	User    string    `json:"user,omitempty"`
	Reasons []string  `json:"reasons"`
	Expires time.Time `json:"expires"`
}

// Reviewed is what an approver sees, in the contract's JSON.
type Reviewed struct {
	Held
	Request json.RawMessage `json:"request"`
	Result  json.RawMessage `json:"result"`
}

// Count says how many executions an operation touched. If More is set, send it again.
type Count struct {
	Executions int `json:"executions"`
	// Unfinished counts those that a purge had to leave.
	Unfinished int  `json:"unfinished,omitempty"`
	More       bool `json:"more,omitempty"`
}

// A UsageQuery asks for totals.
type UsageQuery struct {
	Filter audit.Filter `json:"filter"`
	By     []string     `json:"by"`
}
