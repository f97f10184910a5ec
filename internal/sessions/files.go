package sessions

import (
	"slices"

	"google.golang.org/protobuf/types/known/durationpb"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/refusal"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// FileSubject is where a holder takes a FileCall.
func FileSubject(holder string) string { return "sluice.holder.file." + holder }

// AnalysisSubject is where the analysis stage takes an AnalysisCall. Raw files cross it, so no stream may capture it.
const AnalysisSubject = "sluice.analyze"

// AnalyzedSubject is where that stage answers one call.
func AnalyzedSubject(call string) string { return "sluice.analyzed." + call }

// Inherit gives a request that asks for nothing all that a turn of an open session inherits.
func Inherit(r *sluicev1.Request, record *innerv1.SessionRecord) {
	shapeIn(record.Session).fill(r, Shape{})
	r.Labels = overlay(record.Session.Labels, r.Labels)
	r.Secrets, r.Volumes = slices.Clone(record.Secrets), record.Session.Volumes
}

// WatchEnded is the answer to a call that names a watch which is no more.
func WatchEnded(cause string) *refusal.Error {
	return Refuse(sluicev1.Status_STATUS_NOT_FOUND, "watch-ended", "the watch has ended, because %s: begin another", cause)
}

// FileRefusal returns a refusal as the response to a file operation.
func FileRefusal(refused *refusal.Error) *sluicev1.FileResponse {
	response := &sluicev1.FileResponse{Status: refused.Status, Reasons: []*sluicev1.Reason{refused.Reason()}}
	if refused.RetryAfter > 0 {
		response.RetryAfter = durationpb.New(refused.RetryAfter)
	}
	return response
}
