package e2bapi

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"connectrpc.com/connect"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/server/httpauth"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

var (
	// errNotRunning has the words by which the SDKs know that a sandbox is gone or paused.
	errNotRunning = errors.New("The sandbox was not found") //nolint:staticcheck // As above.
	errDiskFull   = errors.New("the sandbox's disk is full")
)

// notRunning answers a call to a sandbox, or to one of its ports, that is gone or paused.
func notRunning() error { return connect.NewError(connect.CodeUnavailable, errNotRunning) }

func invalid(format string, args ...any) error {
	return httpauth.Errorf(connect.CodeInvalidArgument, format, args...)
}

func notFound(format string, args ...any) error {
	return httpauth.Errorf(connect.CodeNotFound, format, args...)
}

// unsupported refuses an option of E2B's, and says what to do in its place.
func unsupported(what, instead string) error {
	return invalid("%s is not supported by Sluice: %s", what, instead)
}

// refusalOf returns nil for a result that has succeeded, and a [sluice.Refusal] for any other.
func refusalOf(result *sluice.Result) error {
	refused := &sluice.Refusal{Status: result.Status, Reasons: result.Reasons, RetryAfter: result.RetryAfter.AsDuration()}
	switch result.Status {
	case sluicev1.Status_STATUS_SUCCEEDED:
		return nil
	case sluicev1.Status_STATUS_HELD:
		refused.Reasons = append(slices.Clone(result.Hold.GetReasons()), &sluicev1.Reason{
			Message: fmt.Sprintf("it waits for approval as execution %s, and runs if that is given", result.Id),
		})
	}
	return refused
}

// hasRule reports whether an error is a refusal by one of some rules.
func hasRule(err error, rules ...string) bool {
	refused, ok := errors.AsType[*sluice.Refusal](err)
	return ok && slices.ContainsFunc(refused.Reasons, func(r *sluicev1.Reason) bool { return slices.Contains(rules, r.Rule) })
}

func hasStatus(err error, status sluicev1.Status) bool {
	refused, ok := errors.AsType[*sluice.Refusal](err)
	return ok && refused.Status == status
}

// sessionEnded reports whether an error says that a sandbox has ended or was paused.
func sessionEnded(err error) bool {
	return hasRule(err, "session-closed", "session-expired", "session-lost", "session-paused", "no-session")
}

// sentences joins the messages of some reasons.
func sentences(reasons []*sluicev1.Reason) string {
	var messages []string
	for _, reason := range reasons {
		messages = append(messages, reason.Message)
	}
	return strings.Join(messages, "; ")
}

// explain gives an error the code from which an SDK picks its exception, and Sluice's reason.
func explain(err error) error {
	if err == nil {
		return nil
	}
	if coded, ok := errors.AsType[*connect.Error](err); ok {
		return coded
	}
	refused, ok := errors.AsType[*sluice.Refusal](err)
	switch {
	case ok && hasRule(err, "disk-full"):
		return httpauth.Errorf(connect.CodeFailedPrecondition, "%w: %s", errDiskFull, sentences(refused.Reasons))
	case ok:
		return httpauth.Errorf(codeOf(refused), "Sluice: %s: %s", refused.Status.Name(), sentences(refused.Reasons))
	case errors.Is(err, context.Canceled):
		return connect.NewError(connect.CodeCanceled, err)
	case errors.Is(err, context.DeadlineExceeded):
		return connect.NewError(connect.CodeDeadlineExceeded, err)
	}
	return httpauth.Errorf(connect.CodeUnavailable, "Sluice is not answering: %w", err)
}

func codeOf(refused *sluice.Refusal) connect.Code {
	switch {
	case sessionEnded(refused):
		return connect.CodeUnavailable
	case hasRule(refused, "exists", "volume-busy"):
		return connect.CodeAlreadyExists
	case refused.RetryAfter > 0 || hasRule(refused, "sessions", "too-many-processes"):
		return connect.CodeResourceExhausted
	}
	switch refused.Status {
	case sluicev1.Status_STATUS_NOT_FOUND:
		return connect.CodeNotFound
	case sluicev1.Status_STATUS_INVALID:
		return connect.CodeInvalidArgument
	case sluicev1.Status_STATUS_DENIED, sluicev1.Status_STATUS_BLOCKED, sluicev1.Status_STATUS_HELD:
		return connect.CodePermissionDenied
	case sluicev1.Status_STATUS_TIMEOUT:
		return connect.CodeDeadlineExceeded
	}
	return connect.CodeAborted
}

var statuses = map[connect.Code]int{
	connect.CodeInvalidArgument:    http.StatusBadRequest,
	connect.CodeUnauthenticated:    http.StatusUnauthorized,
	connect.CodePermissionDenied:   http.StatusForbidden,
	connect.CodeNotFound:           http.StatusNotFound,
	connect.CodeAlreadyExists:      http.StatusConflict,
	connect.CodeFailedPrecondition: http.StatusConflict,
	connect.CodeResourceExhausted:  http.StatusTooManyRequests,
	connect.CodeUnimplemented:      http.StatusNotImplemented,
	connect.CodeUnavailable:        http.StatusServiceUnavailable,
	connect.CodeDeadlineExceeded:   http.StatusGatewayTimeout,
}

// A problem is the body of an error outside Connect.
type problem struct {
	Code      int    `json:"code"`
	Message   string `json:"message"`
	SandboxID string `json:"sandboxId,omitempty"`
}

func problemOf(err error) problem {
	coded, _ := errors.AsType[*connect.Error](explain(err))
	status, known := statuses[coded.Code()]
	switch {
	case errors.Is(coded, errNotRunning):
		status = http.StatusBadGateway
	case errors.Is(coded, errDiskFull):
		status = http.StatusInsufficientStorage
	case !known:
		status = http.StatusInternalServerError
	}
	return problem{Code: status, Message: coded.Message()}
}

// fail answers with an error, in Connect's form if the call is to one of its services.
func fail(w http.ResponseWriter, r *http.Request, err error) {
	if strings.HasPrefix(r.Pattern, "/process.") || strings.HasPrefix(r.Pattern, "/filesystem.") {
		httpauth.Fail(w, r, explain(err))
		return
	}
	if refused, ok := errors.AsType[*sluice.Refusal](err); ok && refused.RetryAfter > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(refused.RetryAfter.Seconds()))))
	}
	body := problemOf(err)
	if body.Code == http.StatusBadGateway {
		body.SandboxID = sandboxIDOf(r)
	}
	_ = writeJSON(w, body.Code, body)
}
