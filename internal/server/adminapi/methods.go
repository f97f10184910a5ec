package adminapi

import (
	"context"

	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
)

// GetRole returns the caller's own role.
func (c Client) GetRole(ctx context.Context, request *adminv1.Empty) (*adminv1.Role, error) {
	return call(ctx, c, "role", request, new(adminv1.Role))
}

// ListApprovals lists the executions that wait for approval.
func (c Client) ListApprovals(ctx context.Context, request *adminv1.Target) (*adminv1.HeldList, error) {
	return call(ctx, c, "approvals", request, new(adminv1.HeldList))
}

// Review shows the request and findings of a held execution.
func (c Client) Review(ctx context.Context, request *adminv1.Target) (*adminv1.Reviewed, error) {
	return call(ctx, c, "review", request, new(adminv1.Reviewed))
}

// Approve lets a held execution run.
func (c Client) Approve(ctx context.Context, request *adminv1.Target) (*adminv1.Held, error) {
	return call(ctx, c, "approve", request, new(adminv1.Held))
}

// Reject denies a held execution.
func (c Client) Reject(ctx context.Context, request *adminv1.Target) (*adminv1.Held, error) {
	return call(ctx, c, "reject", request, new(adminv1.Held))
}

// ListExecutions lists executions, without their code or output.
func (c Client) ListExecutions(ctx context.Context, request *adminv1.ExecutionQuery) (*adminv1.ExecutionPage, error) {
	return call(ctx, c, "executions", request, new(adminv1.ExecutionPage))
}

// Inspect shows an execution's code and output, and audits who looked.
func (c Client) Inspect(ctx context.Context, request *adminv1.Target) (*adminv1.Inspected, error) {
	return call(ctx, c, "inspect", request, new(adminv1.Inspected))
}

// Halt cancels all of a tenant's work.
func (c Client) Halt(ctx context.Context, request *adminv1.Target) (*adminv1.Count, error) {
	return call(ctx, c, "halt", request, new(adminv1.Count))
}

// Purge erases one execution, or all of a user's, from every node's disk.
func (c Client) Purge(ctx context.Context, request *adminv1.PurgeRequest) (*adminv1.Purged, error) {
	return call(ctx, c, "purge", request, new(adminv1.Purged))
}

// CreateKey makes an API key for a tenant's caller.
func (c Client) CreateKey(ctx context.Context, request *adminv1.NewKey) (*adminv1.Key, error) {
	return call(ctx, c, "key-create", request, new(adminv1.Key))
}

// ListKeys describes API keys.
func (c Client) ListKeys(ctx context.Context, request *adminv1.KeyQuery) (*adminv1.KeyPage, error) {
	return call(ctx, c, "key-list", request, new(adminv1.KeyPage))
}

// RevokeKey ends an API key, and closes its connections.
func (c Client) RevokeKey(ctx context.Context, request *adminv1.KeyRef) (*adminv1.Key, error) {
	return call(ctx, c, "key-revoke", request, new(adminv1.Key))
}

// GetUsage sums the usage and cost of finished executions.
func (c Client) GetUsage(ctx context.Context, request *adminv1.UsageQuery) (*adminv1.Totals, error) {
	return call(ctx, c, "usage", request, new(adminv1.Totals))
}

// SearchAudit finds audit records.
func (c Client) SearchAudit(ctx context.Context, request *adminv1.Search) (*adminv1.Found, error) {
	return call(ctx, c, "audit-search", request, new(adminv1.Found))
}

// ExportAudit returns one part of a signed export of the audit log.
func (c Client) ExportAudit(ctx context.Context, request *adminv1.Export) (*adminv1.Exported, error) {
	return call(ctx, c, "audit-export", request, new(adminv1.Exported))
}

// GetStatus describes workers, queues, revisions and streams.
func (c Client) GetStatus(ctx context.Context, request *adminv1.Empty) (*adminv1.Status, error) {
	return call(ctx, c, "status", request, new(adminv1.Status))
}

// GetPolicy returns the files of a policy revision.
func (c Client) GetPolicy(ctx context.Context, request *adminv1.Ref) (*adminv1.PolicyFiles, error) {
	return call(ctx, c, "policy-get", request, new(adminv1.PolicyFiles))
}

// CheckPolicy compiles a draft and runs its tests.
func (c Client) CheckPolicy(ctx context.Context, request *adminv1.Draft) (*adminv1.Checked, error) {
	return call(ctx, c, "policy-check", request, new(adminv1.Checked))
}

// EvaluatePolicy says what a draft would decide on a sample request.
func (c Client) EvaluatePolicy(ctx context.Context, request *adminv1.Sample) (*adminv1.Outcome, error) {
	return call(ctx, c, "policy-eval", request, new(adminv1.Outcome))
}

// ReplayPolicy runs a candidate over past executions.
func (c Client) ReplayPolicy(ctx context.Context, request *adminv1.Replay) (*adminv1.Replayed, error) {
	return call(ctx, c, "policy-replay", request, new(adminv1.Replayed))
}

// PushPolicy makes a bundle the live or the shadow policy.
func (c Client) PushPolicy(ctx context.Context, request *adminv1.PolicyPush) (*adminv1.Revision, error) {
	return call(ctx, c, "policy-push", request, new(adminv1.Revision))
}

// PushPlugin makes a stored module the current revision of its plugin.
func (c Client) PushPlugin(ctx context.Context, request *adminv1.PluginPush) (*adminv1.NamedRevision, error) {
	return call(ctx, c, "plugin-push", request, new(adminv1.NamedRevision))
}

// PushTemplate makes stored content the current revision of a template.
func (c Client) PushTemplate(ctx context.Context, request *adminv1.NamedRevision) (*adminv1.Empty, error) {
	return call(ctx, c, "template-push", request, new(adminv1.Empty))
}

// ListRevisions lists the revisions of one kind.
func (c Client) ListRevisions(ctx context.Context, request *adminv1.Ref) (*adminv1.Histories, error) {
	return call(ctx, c, "list", request, new(adminv1.Histories))
}

// Rollback goes back to the revision before, or to the one named.
func (c Client) Rollback(ctx context.Context, request *adminv1.Ref) (*adminv1.Revision, error) {
	return call(ctx, c, "rollback", request, new(adminv1.Revision))
}

// Remove takes a plugin, a template or the shadow policy out of use.
func (c Client) Remove(ctx context.Context, request *adminv1.Ref) (*adminv1.Empty, error) {
	return call(ctx, c, "remove", request, new(adminv1.Empty))
}

// PutBlob stores one chunk.
func (c Client) PutBlob(ctx context.Context, request *adminv1.Chunk) (*adminv1.Empty, error) {
	return call(ctx, c, "blob-put", request, new(adminv1.Empty))
}

// GetBlob returns the chunk at an offset.
func (c Client) GetBlob(ctx context.Context, request *adminv1.Chunk) (*adminv1.Chunk, error) {
	return call(ctx, c, "blob-get", request, new(adminv1.Chunk))
}

// DeleteBlob deletes all the chunks of a digest.
func (c Client) DeleteBlob(ctx context.Context, request *adminv1.Chunk) (*adminv1.Empty, error) {
	return call(ctx, c, "blob-delete", request, new(adminv1.Empty))
}
