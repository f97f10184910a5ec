package admin

import (
	"errors"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/store"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// changes lists the operations whose failures are audited. A call that its role may not make always is.
var changes = []string{
	"approve", "reject", "halt", "purge", "policy-push", "plugin-push", "template-push", "rollback", "remove", "blob-delete",
	"key-create", "key-revoke",
}

// auditRefusal records a call that ended in an error. The request may be nil.
func (s *Server) auditRefusal(actor, role, operation string, request proto.Message, err error) {
	note := &sluicev1.Note{Actor: actor, Outcome: "failed", Details: map[string]string{"operation": operation, "role": role}}
	switch {
	case errors.Is(err, adminapi.ErrForbidden):
		note.Outcome = "forbidden"
	case !slices.Contains(changes, operation):
		return
	case errors.Is(err, store.ErrNotFound):
		note.Outcome = "not_found"
	case operation != "purge": // That one's message can name the person who was to be erased.
		note.Details["reason"] = err.Error()
	}
	if target, ok := request.(interface{ GetId() string }); ok && target.GetId() != "" {
		note.Details["target"] = target.GetId()
	}
	s.refusals.Record(note)
}
