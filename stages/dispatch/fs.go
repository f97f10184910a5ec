package dispatch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/semaphore"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice-run/sluice/internal/nats/rpc"
	"github.com/sluice-run/sluice/internal/policy"
	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/refusal"
	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/internal/sessions"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/stages/dispatch/internal/release"
	"github.com/sluice-run/sluice/stages/dispatch/internal/written"
)

const (
	// fileTimeout bounds a file operation, and fileScanTime the CPU time for scanning what it releases.
	fileTimeout, fileScanTime = 10 * time.Minute, 5 * time.Minute
	// A worker carries out so many file operations at once, of which some are kept for tenants that have none under way.
	maxFileOperations, reservedFileOperations = 48, 16
	// maxSessionFileOperations of them can be one session's.
	maxSessionFileOperations = 8
)

// sessionFiles is what the file operations of one session share.
type sessionFiles struct {
	prepared sync.Once
	slots    *semaphore.Weighted
	// writing has the locks that paths share by their hash, so that an edit never loses another.
	writing [32]sync.Mutex
	written written.Set
	watches watches
}

// filing returns what its file operations share, and takes over the written files from the state that it was restored with.
func (h *liveSession) filing() *sessionFiles {
	f := &h.fileState
	f.prepared.Do(func() {
		f.slots = semaphore.NewWeighted(maxSessionFileOperations)
		h.withState(func(state *innerv1.SessionState) {
			f.written.Put(state.Written...)
			state.Written = nil
		})
	})
	return f
}

// A fileOperation is one call of fs.* on the session's holder. It has a run, which is never in the journal, for the
// steps that it shares with turns.
type fileOperation struct {
	*run
	name string
	// asked is the request, and run.request the bare turn that policy judges it as.
	asked    *sluicev1.FileRequest
	files    sandboxes.Files
	response *sluicev1.FileResponse
	details  map[string]string
}

var fileOperations = map[string]func(*fileOperation, context.Context) error{
	"stat": (*fileOperation).stat, "list": (*fileOperation).list, "read": (*fileOperation).read,
	"write": (*fileOperation).write, "edit": (*fileOperation).edit, "mkdir": (*fileOperation).mkdir,
	"move": (*fileOperation).move, "remove": (*fileOperation).remove, "watch": (*fileOperation).beginWatch,
}

// onFileCall answers in a goroutine of its own. Admission bounds how many calls a tenant has out.
func (m *SessionManager) onFileCall(msg *nats.Msg) {
	go func() {
		answer := &innerv1.FileAnswer{Response: sessions.FileRefusal(errFileFault)}
		defer func() {
			if data, err := proto.Marshal(answer); err == nil {
				_ = msg.Respond(data) // Without it, the caller is told that this worker did not answer.
			}
		}()
		defer rpc.Recover(new(error))
		call := new(innerv1.FileCall)
		if proto.Unmarshal(msg.Data, call) != nil {
			return
		}
		if h := m.find(call.Entry.Turn.Generation); h != nil && h.holds.Load() && h.tenant == call.Entry.Tenant {
			answer = h.serveFileCall(call)
		} else {
			answer = &innerv1.FileAnswer{Gone: true}
		}
	}()
}

var errFileFault = refusal.New(sluicev1.Status_STATUS_ERROR, stage, "internal",
	"the operation failed, and the operator's log has the cause")

func (h *liveSession) serveFileCall(call *innerv1.FileCall) *innerv1.FileAnswer {
	timed, cancel := context.WithTimeout(h.manager.work, fileTimeout)
	defer cancel()
	ctx, halt := context.WithCancelCause(timed)
	defer halt(nil)
	call.Entry.Result.Timings = new(sluicev1.Timings)
	o := &fileOperation{
		run:  &run{Config: h.Config, x: &pipeline.Execution{Entry: call.Entry}, request: call.Turn, box: h.box, live: h},
		name: call.Operation, asked: call.Request, response: new(sluicev1.FileResponse), details: map[string]string{},
	}
	scanning := proto.CloneOf(call.Entry)
	scanning.Result.Grant.Timeout = durationpb.New(fileScanTime)
	o.dlp = release.NewClient(h.Store.Conn, scanning, h.known, h.DLPTimeout, halt)

	began, err := o.serve(ctx)
	if !began && errors.Is(err, sessions.ErrEnded) {
		return &innerv1.FileAnswer{Gone: true}
	}
	o.conclude(cmp.Or(context.Cause(ctx), err))
	return &innerv1.FileAnswer{Response: o.response, Details: o.details}
}

// serve waits for room and for the sandbox, and reports whether the operation then began.
func (o *fileOperation) serve(ctx context.Context) (began bool, err error) {
	h := o.live
	server, ok := h.box.(sandboxes.FileServer)
	if !ok {
		return false, fmt.Errorf("file operations are %w", sandboxes.ErrUnsupported)
	}
	o.files = server.Files(o.asked.Root)
	if o.policy, err = o.Policies.Get(ctx, o.x.Result.PolicyRevision); err != nil {
		return false, err
	}
	if o.asked.Watch != "" { // Waiting for changes needs no sandbox, and does not keep a session from idling.
		return true, o.pollWatch(ctx)
	}
	if err := h.filing().slots.Acquire(ctx, 1); err != nil {
		return false, err
	}
	defer h.filing().slots.Release(1)
	if err := h.manager.fileSlots.Acquire(ctx, h.tenant); err != nil {
		return false, err
	}
	defer h.manager.fileSlots.Release(h.tenant)
	lent, giveBack, err := h.borrow(ctx)
	if err != nil {
		return false, err
	}
	defer giveBack()
	refused := cmp.Or(o.checkSecrets(), h.checkGrant(o.x.Result.Grant), o.checkSaving(), checkVolumes(o.request, h.volumes.Asked()))
	if refused != nil {
		return true, refused
	}
	if err = fileOperations[o.name](o, lent); err == nil {
		return true, nil
	}
	if errors.Is(err, sandboxes.ErrLost) && lent.Err() == nil {
		h.crash(causeSandbox)
	}
	return true, cmp.Or(context.Cause(h.life), context.Cause(lent), err)
}

// checkSecrets refuses an operation that policy judged before the session had one of its secrets.
func (o *fileOperation) checkSecrets() *refusal.Error {
	h := o.live
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, name := range h.secrets {
		if !slices.Contains(o.request.Secrets, name) {
			return sessions.Refuse(sluicev1.Status_STATUS_INVALID, "session",
				"a turn gave session %s the secret %s while this waited: send it again", h.name, name)
		}
	}
	return nil
}

// checkSaving refuses a change that policy does not let be saved, in a session that is. Only a turn can end the saving.
func (o *fileOperation) checkSaving() *refusal.Error {
	if !request.ChangesFiles(o.name) || o.x.Result.Grant.Session.Pause || !o.live.autosave.now().pausable {
		return nil
	}
	return sessions.Refuse(sluicev1.Status_STATUS_DENIED, "session-grant",
		"the files of session %s are saved, which policy does not allow this operation: make the change in a turn, or use a new session",
		o.live.name)
}

// conclude completes the response. After a failure nothing of the sandbox's stays in it.
func (o *fileOperation) conclude(cause error) {
	result := o.x.Result
	if cause != nil {
		o.response = new(sluicev1.FileResponse)
		if denied, ok := errors.AsType[policyDenial](cause); ok {
			o.response.Status, result.Reasons = sluicev1.Status_STATUS_DENIED, denied
		} else if errors.Is(cause, release.ErrBlocked) {
			o.response.Status = sluicev1.Status_STATUS_BLOCKED
		} else {
			o.response = sessions.FileRefusal(o.explain(cause))
			result.Reasons = o.response.Reasons
		}
		ctx, cancel := context.WithTimeout(o.live.manager.work, o.DLPTimeout)
		defer cancel()
		for _, reason := range result.Reasons {
			if !errors.Is(cause, release.ErrUnavailable) {
				reason.Message = o.dlp.Text(ctx, reason.Message)
			}
		}
	}
	o.dlp.Report(result)
	if cause != nil {
		o.response.Reasons = result.Reasons
	}
	const most = 200
	o.response.Warnings = result.Warnings
	o.response.Redactions = result.Redactions[:min(len(result.Redactions), most)]
	o.response.Reported = result.Reported[:min(len(result.Reported), most)]
}

func refuseFile(status sluicev1.Status, rule, format string, args ...any) *refusal.Error {
	return refusal.New(status, "files", rule, format, args...)
}

// fileProblems words what the file system can refuse.
var fileProblems = map[sandboxes.FileError]struct {
	status sluicev1.Status
	text   string
}{
	sandboxes.ErrNoFile:         {sluicev1.Status_STATUS_NOT_FOUND, "there is no such file or folder"},
	sandboxes.ErrPermission:     {sluicev1.Status_STATUS_DENIED, "the session's user has no permission for that"},
	sandboxes.ErrReadOnly:       {sluicev1.Status_STATUS_DENIED, "that part of the file system is read-only"},
	sandboxes.ErrExists:         {sluicev1.Status_STATUS_INVALID, "something else is there already"},
	sandboxes.ErrNotDirectory:   {sluicev1.Status_STATUS_INVALID, "a file is where a folder is needed"},
	sandboxes.ErrIsDirectory:    {sluicev1.Status_STATUS_INVALID, "a folder is where a file is needed"},
	sandboxes.ErrNotRegular:     {sluicev1.Status_STATUS_INVALID, "a device, pipe or socket is where a file is needed"},
	sandboxes.ErrNotEmpty:       {sluicev1.Status_STATUS_INVALID, "the folder is not empty"},
	sandboxes.ErrBadPath:        {sluicev1.Status_STATUS_INVALID, "the path is too long or too deep, or leads back into itself"},
	sandboxes.ErrInUse:          {sluicev1.Status_STATUS_INVALID, "the workspace, the home folder and mount points stay where they are"},
	sandboxes.ErrNoAttributes:   {sluicev1.Status_STATUS_INVALID, "that file system has no extended attributes"},
	sandboxes.ErrChanged:        {sluicev1.Status_STATUS_FAILED, "a program kept changing the file, so it was left as it is"},
	sandboxes.ErrTooManyWatches: {sluicev1.Status_STATUS_FAILED, "there are too many folders to watch"},
	sandboxes.ErrFailed:         {sluicev1.Status_STATUS_FAILED, "the sandbox's file system reported an error"},
}

func (o *fileOperation) explain(cause error) *refusal.Error {
	what := request.InWorkspace(o.asked.Path)
	if o.asked.To != "" {
		what += " to " + request.InWorkspace(o.asked.To)
	}
	if refused, ok := errors.AsType[*refusal.Error](cause); ok {
		return refused
	}
	if problem, ok := errors.AsType[sandboxes.FileError](cause); ok {
		rule := string(problem)
		if problem == sandboxes.ErrReadOnly {
			rule = string(sandboxes.ErrPermission)
		}
		return refuseFile(fileProblems[problem].status, rule, "cannot %s %s: %s", o.name, what, fileProblems[problem].text)
	}
	switch {
	case errors.Is(cause, sandboxes.ErrDiskFull):
		return refuseFile(sluicev1.Status_STATUS_FAILED, "disk-full", "cannot %s %s: the sandbox's disk is full", o.name, what)
	case errors.Is(cause, sandboxes.ErrUnsupported):
		return refuseFile(sluicev1.Status_STATUS_DENIED, "unsupported", "%v", cause)
	case errors.Is(cause, release.ErrOutOfTime), errors.Is(cause, release.ErrTooManyFindings):
		return withheld(what, cause.Error())
	case errors.Is(cause, release.ErrUnavailable):
		return refusal.New(sluicev1.Status_STATUS_ERROR, "dlp", "unavailable", "the DLP stage gave no decision, so nothing was released")
	case errors.Is(cause, context.DeadlineExceeded):
		return refuseFile(sluicev1.Status_STATUS_TIMEOUT, "timeout", "the operation took longer than %s", fileTimeout)
	case errors.Is(cause, store.ErrNotFound):
		return refuseFile(sluicev1.Status_STATUS_INVALID, "invalid", "the upload has been deleted")
	case errors.Is(cause, pipeline.ErrShutdown), errors.Is(cause, sessions.ErrEnded), errors.Is(cause, sandboxes.ErrLost):
		return refuseFile(sluicev1.Status_STATUS_INTERRUPTED, "lost",
			"the session lost its sandbox, and the operation may have had its effect")
	}
	o.Log.Error("a file operation failed", "tenant", o.x.Tenant, "session", o.live.name, "error", o.live.describe(cause))
	return errFileFault
}

func withheld(name, why string) *refusal.Error {
	return refusal.New(sluicev1.Status_STATUS_BLOCKED, "dlp", "withheld", "%s was withheld: %s", name, why)
}

// A policyDenial holds policy's reasons.
type policyDenial []*sluicev1.Reason

func (policyDenial) Error() string { return "denied by policy" }

// judge asks policy again, now that more is known than admission knew: where the paths lead, or what a file will hold.
func (o *fileOperation) judge(ctx context.Context, resolved *sluicev1.FileRequest, classes []policy.Class) error {
	facts, err := policy.FactsOf(o.x.Entry)
	if err != nil {
		return err
	}
	facts.Analysis = &policy.Analysis{Classes: classes, Backends: o.Store.Workers.Backends()}
	decision := o.policy.AdmitFileOperation(ctx, policy.OriginOf(o.x.Entry), request.AsTurn(o.request, o.name, resolved), facts)
	if len(decision.Deny) > 0 {
		return policyDenial(decision.Deny)
	}
	return nil
}

// leadingTo returns the request with the paths that its own lead to.
func (o *fileOperation) leadingTo(ctx context.Context, name, to string) *sluicev1.FileRequest {
	resolved := proto.CloneOf(o.asked)
	resolved.Path, resolved.To = strings.ToValidUTF8(name, "\uFFFD"), strings.ToValidUTF8(to, "\uFFFD")
	if name != o.asked.Path {
		o.details["real_path"] = o.dlp.Text(ctx, name)
	}
	return resolved
}

// judgePaths asks policy again if a link leads elsewhere than the request said.
func (o *fileOperation) judgePaths(ctx context.Context, name, to string) error {
	if name == o.asked.Path && to == o.asked.To {
		return nil
	}
	return o.judge(ctx, o.leadingTo(ctx, name, to), nil)
}
