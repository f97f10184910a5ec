package dispatch

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-run/sluice/internal/policy"
	"github.com/sluice-run/sluice/internal/refusal"
	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/pipeline"
	"github.com/sluice-run/sluice/plugins/scripts"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/stages/dispatch/internal/release"
	"github.com/sluice-run/sluice/stages/dispatch/internal/written"
)

const (
	// maxReanalyzed bounds the written files that are read again for one turn. Past it, what was kept of each stands.
	maxReanalyzed = 200
	// maxListed bounds each list that written files add to policy's input. The gravest findings come first.
	maxListed = 200
)

// judgeWritten has policy place a turn again, with what is found in the written files that it may run. That is done
// here, at the last moment, since a file can be written while a turn waits. It reports whether the turn may start.
// If not, its next step has been set.
func (r *run) judgeWritten(worker context.Context) (mayStart bool, err error) {
	h := r.live
	server, ok := h.box.(sandboxes.FileServer)
	if !ok || !hasProgram(r.request) || len(h.filing().written.All()) == 0 {
		return true, nil
	}
	timed, cancel := context.WithTimeout(worker, sideTimeout)
	defer cancel()
	ctx, halt := context.WithCancelCause(timed)
	defer halt(nil)
	defer context.AfterFunc(h.life, func() { halt(context.Cause(h.life)) })()
	notice := func(head *pipeline.Execution) {
		if head.Done() { // A cancel ends at once a turn that has not started.
			halt(pipeline.ErrConflict)
		}
	}
	unwatch, err := r.Store.Journal.Watch("*", h.tenant, r.x.ID(), notice)
	if err != nil {
		return false, err
	}
	defer unwatch()
	go r.pollHead(ctx, h.tenant, r.x.ID(), notice)
	r.dlp = release.NewClient(r.Store.Conn, r.x.Entry, h.known, r.DLPTimeout, halt)
	if err = h.manager.fileSlots.Acquire(ctx, h.tenant); err == nil {
		defer h.manager.fileSlots.Release(h.tenant)
		err = r.dlp.Metered(ctx, func(ctx context.Context) (err error) {
			mayStart, err = r.placeAgain(ctx, server.Files(r.request.Root))
			return err
		})
	}
	refused, isRefusal := errors.AsType[*refusal.Error](err)
	switch {
	case err == nil || worker.Err() != nil:
		return mayStart, err
	case errors.Is(context.Cause(ctx), pipeline.ErrConflict):
		return false, pipeline.ErrConflict
	case errors.Is(err, sandboxes.ErrLost) || h.life.Err() != nil:
		h.crash(causeSandbox)
		h.inbox.put(r.x) // It has not started, so it is handed back with the others that wait.
		return false, pipeline.ErrConflict
	case !isRefusal:
		refused = refusal.New(sluicev1.Status_STATUS_DENIED, pipeline.StepAnalysis, "not-analyzed",
			"the written files that this turn may run could not be read and scanned, so it did not start")
	}
	r.x.Finish("placement", refused.Status, refused.Reason())
	return false, nil
}

func (r *run) placeAgain(ctx context.Context, files sandboxes.Files) (mayStart bool, err error) {
	x := r.x
	facts, err := policy.FactsOf(x.Entry)
	if err != nil {
		return false, err
	}
	reached, err := r.analyzeReached(ctx, files)
	if err != nil {
		return false, err
	}
	analysis := facts.Analysis
	changed := analysis.Include(reached, maxListed)
	place := func() (policy.Placement, error) {
		analysis.Written, err = r.writtenFindings(ctx)
		return r.policy.Place(ctx, policy.OriginOf(x.Entry), r.request, x.Result.Grant, facts), err
	}
	flagged := r.flagged()
	if !changed && len(flagged) == 0 {
		return true, nil
	}
	decision, err := place()
	if err == nil && len(decision.Deny)+len(decision.Hold) > 0 { // Programs may have removed or mended some since.
		for _, file := range flagged {
			if _, err := r.reanalyze(ctx, files, file, ""); err != nil {
				return false, err
			}
		}
		decision, err = place()
	}
	if err != nil {
		return false, err
	}
	if x.Facts, err = json.Marshal(facts); err != nil {
		return false, err
	}
	x.Result.Findings, x.Result.Capabilities = policy.Findings(analysis.Findings), analysis.Capabilities
	return r.follow(decision), nil
}

// follow acts on a second placement, and reports whether the turn may start.
func (r *run) follow(decision policy.Placement) bool {
	x := r.x
	x.Result.Warnings = append(x.Result.Warnings, without(decision.Warn, x.Result.Warnings)...)
	x.Backends = slices.DeleteFunc(x.Backends, func(name string) bool { return !slices.Contains(decision.Backends, name) })
	approved := x.Result.Hold.GetReasons()
	switch refused, hold := checkShape(x, r.request, r.live.session), without(decision.Hold, approved); {
	case len(decision.Deny) > 0:
		x.Finish("placement", sluicev1.Status_STATUS_DENIED, decision.Deny...)
	case refused != nil:
		x.Finish("placement", refused.Status, refused.Reason())
	case len(hold) > 0:
		expires := timestamppb.New(time.Now().Add(x.HoldFor.AsDuration()))
		x.Result.Hold = &sluicev1.Hold{Reasons: append(approved, hold...), ExpiresAt: expires}
		x.Advance("placement", pipeline.StepHeld)
	default:
		return true
	}
	return false
}

func without(reasons, known []*sluicev1.Reason) []*sluicev1.Reason {
	return slices.DeleteFunc(slices.Clone(reasons), func(reason *sluicev1.Reason) bool {
		return slices.ContainsFunc(known, func(other *sluicev1.Reason) bool { return proto.Equal(reason, other) })
	})
}

// flagged returns the written files that have findings, the gravest first.
func (r *run) flagged() []*written.File {
	files := slices.DeleteFunc(r.live.filing().written.All(), func(file *written.File) bool { return len(file.Findings) == 0 })
	sortByGravity(files)
	return files[:min(len(files), maxListed)]
}

func sortByGravity(files []*written.File) {
	slices.SortStableFunc(files, func(a, b *written.File) int { return cmp.Compare(written.Gravity(b), written.Gravity(a)) })
}

// writtenFindings returns those of all written files, whether the turn names them or not.
func (r *run) writtenFindings(ctx context.Context) ([]policy.Finding, error) {
	var kept []policy.Finding
	for _, file := range r.flagged() {
		kept = append(kept, findingsOf(file)...)
	}
	found := new(fileAnalysis)
	found.Include(&policy.Analysis{Findings: kept}, maxListed)
	return found.Findings, r.screenAnalysis(ctx, found, false)
}

// analyzeReached analyses the written files that the turn names, and those that they name in turn.
func (r *run) analyzeReached(ctx context.Context, files sandboxes.Files) (*policy.Analysis, error) {
	names, all := namesIn(r.request), new(policy.Analysis)
	left := slices.DeleteFunc(r.live.filing().written.All(), func(file *written.File) bool {
		// The turn's own file, with which it has been judged, is about to replace this one.
		return slices.ContainsFunc(r.request.Files, func(f *sluicev1.File) bool { return f.Path == request.InWorkspace(string(file.Path)) })
	})
	sortByGravity(left)
	// done holds the runner with which each was analysed. A file may turn out to have another.
	done, budget := map[*written.File]string{}, maxReanalyzed
	for again := true; again; {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		again = false
		for _, file := range left {
			name := string(file.Path)
			runner := names.Runner(name)
			before, isDone := done[file]
			if isDone && before == runner || !file.Source && runner == "" && !written.HoldsCommands(name) || !names.Reach(name) {
				continue
			}
			done[file], again = runner, true
			found, err := r.analyzeWithin(ctx, &budget, files, file, runner)
			if err != nil {
				return nil, err
			} else if found == nil {
				continue
			}
			all.Include(&found.Analysis, maxListed)
			language := cmp.Or(scripts.InterpreterLanguage([]string{runner}), scripts.DetectLanguage(name, found.content))
			addProgram(names, language, found.content)
		}
	}
	return all, nil
}

// analyzeWithin is [run.reanalyze] for as long as a budget lasts.
func (r *run) analyzeWithin(
	ctx context.Context, budget *int, files sandboxes.Files, file *written.File, runner string,
) (*fileAnalysis, error) {
	*budget--
	if *budget >= 0 {
		return r.reanalyze(ctx, files, file, runner)
	}
	found := &fileAnalysis{Analysis: policy.Analysis{Findings: findingsOf(file)}}
	if runner != "" {
		name := request.InWorkspace(string(file.Path))
		found.Unanalyzed = []policy.Unanalyzed{unreadable(name, runner, "the turn names more written files than are read again")}
	}
	return found, r.screenAnalysis(ctx, found, false)
}

// namesIn returns the files that a turn's own text may run.
func namesIn(turn *sluicev1.Request) *written.Names {
	names := written.NewNames()
	addProgram(names, turn.Language, []byte(turn.Code))
	command := slices.Concat(turn.Command, turn.Args)
	// The script of `bash -c` is a line of its own, so that its first word is known for a command.
	if at := slices.IndexFunc(command, func(word string) bool { return word == "-c" || word == "-lc" }); at >= 0 {
		command = slices.Insert(command, at+1, "\n")
	}
	names.AddShell(strings.Join(command, " "))
	if len(turn.Command) > 0 {
		names.AddShell(turn.Stdin + string(turn.StdinBase64))
	}
	for _, value := range turn.Env {
		names.AddText(value)
	}
	for _, file := range turn.Files {
		if content := request.Content(file); scripts.DetectLanguage(file.Path, content) != "" {
			addProgram(names, scripts.DetectLanguage(file.Path, content), content)
		}
	}
	return names
}

func addProgram(names *written.Names, language string, text []byte) {
	const longest = 1 << 20 // As a turn's code is.
	text = text[:min(len(text), longest)]
	if language == "bash" {
		names.AddShell(string(text))
	} else {
		names.AddText(string(text))
	}
}
