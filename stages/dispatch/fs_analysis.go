package dispatch

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/compress/snappy"
	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-run/sluice/internal/nats/rpc"
	"github.com/sluice-run/sluice/internal/policy"
	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/refusal"
	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/internal/scan/unpack"
	"github.com/sluice-run/sluice/internal/sessions"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	"github.com/sluice-run/sluice/plugins/scripts"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/stages/dispatch/internal/written"
)

// A subject is a file of a session to analyse.
type subject struct {
	path    string
	content []byte
	// object is the upload that holds it, if content is only its start.
	object string
	// hidesValues says that it has values which must not be quoted.
	hidesValues bool
	// interpreter, if it is not empty, is started on it.
	interpreter string
}

// A fileAnalysis is what the analysis stage found in one file. Its text has passed DLP.
type fileAnalysis struct {
	policy.Analysis
	warnings []*sluicev1.Reason
	// isSource says that its name or its first line give it a language.
	isSource bool
	// content is the file, if it was read from the sandbox.
	content []byte
}

func (a *fileAnalysis) findings() []*sluicev1.Finding { return policy.Findings(a.Findings) }

const unquoted = "its details are left out, since the file holds masked values"

// analyze has the analysis stage read a file. The secrets that this worker holds are masked first.
func (r *run) analyze(ctx context.Context, s subject) (*fileAnalysis, error) {
	name := strings.ToValidUTF8(request.InWorkspace(s.path), "\uFFFD")
	result := r.x.Result
	call := &innerv1.AnalysisCall{
		Path: name, Object: s.object,
		Entry: &sluicev1.Entry{
			Tenant: r.x.Tenant, AnalyzerSettings: r.x.AnalyzerSettings,
			Result: &sluicev1.Result{Grant: result.Grant, PolicyRevision: result.PolicyRevision},
		},
	}
	if masked, _ := r.dlp.Known.Mask([]byte(name)); string(masked) != name {
		call.Path = strings.ToValidUTF8(string(masked), "\uFFFD")
	}
	if s.interpreter != "" {
		call.Path = strings.TrimLeft(call.Path, "-") // It would be taken for an option.
		call.Command = []string{s.interpreter, call.Path}
	}
	found := &fileAnalysis{isSource: scripts.DetectLanguage(name, s.content) != ""}
	if s.object == "" {
		masked, _ := r.dlp.Known.Mask(s.content)
		call.Content = snappy.Encode(nil, masked)
	}
	if int64(proto.Size(call)) > r.Store.Conn.MaxPayload()-store.Headroom {
		found.Unanalyzed = []policy.Unanalyzed{unreadable(name, s.interpreter, "it is too large to analyse")}
	} else if err := r.askAnalysis(ctx, call, found); err != nil {
		return nil, err
	}
	return found, r.screenAnalysis(ctx, found, s.hidesValues)
}

func unreadable(name, interpreter, why string) policy.Unanalyzed {
	language := scripts.DetectLanguage(name, nil)
	if interpreter != "" {
		language = scripts.InterpreterLanguage([]string{interpreter})
	}
	return policy.Unanalyzed{Kind: "unparsable", Path: name, Language: language, Entry: interpreter != "", Message: why}
}

func (r *run) askAnalysis(ctx context.Context, call *innerv1.AnalysisCall, found *fileAnalysis) error {
	data, err := proto.Marshal(call)
	if err != nil {
		return err
	}
	patience := time.Minute
	if call.Object != "" {
		patience = fileTimeout
	}
	bounded, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	msg := &nats.Msg{Subject: sessions.AnalysisSubject, Reply: sessions.AnalyzedSubject(rand.Text()), Data: data}
	answer := new(innerv1.AnalysisAnswer)
	for giveUp := time.Now().Add(r.DLPTimeout); ; time.Sleep(100 * time.Millisecond) {
		if err = rpc.Ask(bounded, r.Store.Conn, msg, answer); !errors.Is(err, nats.ErrNoResponders) || time.Now().After(giveUp) {
			break
		}
	}
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil:
		return refusal.New(sluicev1.Status_STATUS_ERROR, pipeline.StepAnalysis, "unavailable",
			"the analysis stage did not answer: try again")
	case answer.Failure != "":
		return refusal.New(sluicev1.Status_STATUS_DENIED, pipeline.StepAnalysis, "not-analyzed", "%s", answer.Failure)
	}
	found.warnings = answer.Warnings
	return json.Unmarshal(answer.Analysis, &found.Analysis)
}

// screenAnalysis passes through DLP all that may quote the file. Out of its place a value may not be known for what
// it is, so nothing is quoted of a file that has masked ones.
func (r *run) screenAnalysis(ctx context.Context, found *fileAnalysis, hidesValues bool) error {
	var quotes, others []*string
	for i := range found.Findings {
		quotes, others = append(quotes, &found.Findings[i].Message), append(others, &found.Findings[i].Path)
	}
	found.Unanalyzed = slices.DeleteFunc(found.Unanalyzed, func(u policy.Unanalyzed) bool { return u.Kind == "no-analyzer" && !u.Entry })
	for i := range found.Unanalyzed {
		quotes, others = append(quotes, &found.Unanalyzed[i].Message), append(others, &found.Unanalyzed[i].Path)
	}
	for _, warning := range found.warnings {
		quotes = append(quotes, &warning.Message)
	}
	for i := range found.Imports {
		others = append(others, &found.Imports[i])
	}
	for i := range found.Packages {
		others = append(others, &found.Packages[i].Name)
	}
	n := names{}
	for _, text := range quotes {
		if hidesValues {
			*text = unquoted
		}
	}
	for _, text := range slices.Concat(quotes, others) {
		n.add(*text)
	}
	err := r.screenNames(ctx, n)
	for _, text := range slices.Concat(quotes, others) {
		*text = n.get(*text)
	}
	return err
}

// reanalyze analyses a written file as it is now, and brings the session's note of it up to date. It returns nil if
// the file is gone. The runner is that of [written.Names.Runner].
func (r *run) reanalyze(ctx context.Context, files sandboxes.Files, file *written.File, runner string) (*fileAnalysis, error) {
	set, name := &r.live.filing().written, string(file.Path)
	var content []byte
	tooLarge := false
	err := files.Read(ctx, name, func(entry sandboxes.Entry, from io.Reader) (err error) {
		content, err = io.ReadAll(io.LimitReader(from, unpack.SniffLen))
		tooLarge = entry.Size > scripts.MaxFileSize && !isCompiled(content, runner)
		if err != nil || tooLarge || isCompiled(content, runner) {
			return err
		}
		content, err = io.ReadAll(io.MultiReader(bytes.NewReader(content), io.LimitReader(from, scripts.MaxFileSize)))
		return err
	})
	interpreter := interpreterOf(content, runner)
	switch problem, _ := errors.AsType[sandboxes.FileError](err); {
	case slices.Contains([]sandboxes.FileError{sandboxes.ErrNoFile, sandboxes.ErrIsDirectory, sandboxes.ErrNotDirectory}, problem):
		set.Replace(file, nil)
		return nil, nil
	case problem != "" || tooLarge || len(content) > scripts.MaxFileSize: // What was last found in it stands.
		found := &fileAnalysis{Analysis: policy.Analysis{Findings: findingsOf(file)}}
		found.Unanalyzed = []policy.Unanalyzed{unreadable(request.InWorkspace(name), interpreter, "it cannot be read, or is too large")}
		return found, r.screenAnalysis(ctx, found, false)
	case err != nil:
		return nil, err
	case isCompiled(content, runner):
		return new(fileAnalysis), nil
	}
	survey, err := r.dlp.Survey(ctx, toArtifact, request.InWorkspace(name), content)
	if err != nil {
		return nil, err
	}
	found, err := r.analyze(ctx, subject{path: name, content: content, hidesValues: len(survey.Edits) > 0, interpreter: interpreter})
	if err != nil {
		return nil, err
	}
	found.content = content
	if fresh := written.NewFile(name, found.isSource, found.findings()); set.HasRoom(fresh) {
		set.Replace(file, fresh)
	}
	return found, nil
}

// isCompiled reports whether a file is a program that the kernel loads, and that no interpreter is to read.
func isCompiled(start []byte, runner string) bool {
	return bytes.HasPrefix(start, []byte("\x7fELF")) && (runner == "" || runner == written.Itself)
}

// interpreterOf returns the interpreter that will read a file. A shell itself reads a command that has no #! line.
func interpreterOf(content []byte, runner string) string {
	if runner != written.Itself {
		return runner
	}
	if !bytes.HasPrefix(content, []byte("#!")) {
		return "bash"
	}
	interpreters := map[string]string{"python": "python3", "javascript": "node", "typescript": "tsx", "bash": "bash"}
	return interpreters[scripts.DetectLanguage("", content)]
}

// findingsOf returns what is kept of a file's findings, as policy sees them.
func findingsOf(file *written.File) (all []policy.Finding) {
	for _, f := range file.Findings {
		all = append(all, policy.Finding{
			Rule: f.Rule, Severity: f.Severity, Path: request.InWorkspace(string(file.Path)), Line: int(f.Line), Column: int(f.Column),
			Message: f.Message, Analyzer: f.Analyzer, Advisory: f.Advisory,
		})
	}
	return all
}
