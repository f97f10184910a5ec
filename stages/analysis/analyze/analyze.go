// Package analyze gathers what placement is told of a request: the analyzers'
// findings, what they could not read, and the classes of data that it holds. It
// knows no NATS and no stage.
package analyze

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sluice-run/sluice/internal/policy"
	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/internal/scan"
	"github.com/sluice-run/sluice/plugins"
	"github.com/sluice-run/sluice/plugins/scripts"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes/notebook"
)

// Limits on what is passed on, so that an entry fits in a message. The gravest findings are kept.
const (
	maxFindings = 200
	maxNames    = 500
	// maxObjectSource bounds the uploaded source that is analysed for one request.
	maxObjectSource = 32 << 20
)

// A Job is one request to analyse.
type Job struct {
	PluginCache *PluginCache
	Scanner     *scan.Scanner
	// Entry has the tenant, the turn, and the analyzers that admission chose.
	Entry   *sluicev1.Entry
	Request *sluicev1.Request
	// Open reads an uploaded object.
	Open func(object string) (io.Reader, error)
}

// A Report is what [Run] found.
type Report struct {
	// Analysis lacks only its back ends.
	*policy.Analysis
	// Analyzers are those that judged.
	Analyzers []*sluicev1.Analyzer
	// Warnings tell of advisory analyzers that failed, and of scripts that will fail as they are saved.
	Warnings []*sluicev1.Reason
	// ScanTime is the CPU time that it took to find the classes of data in the request's files.
	ScanTime time.Duration
}

// Run examines a request.
func Run(ctx context.Context, job Job) (none Report, err error) {
	analyzers, failed, err := job.PluginCache.pick(ctx, job.Entry)
	if err != nil {
		return none, err
	}
	r := job.Request
	e := &examination{Job: job, classes: newClassifier(job.Scanner, job.Entry.Tenant), budget: maxObjectSource, unread: map[string]bool{}}
	var command []string
	if len(r.Command) > 0 {
		command = slices.Concat(r.Command, r.Args)
	}
	if r.Code != "" {
		e.addCode()
	}
	for _, file := range programsFirst(r.Files, command) {
		if err := e.addFile(ctx, file); err != nil {
			return none, err
		}
	}
	inline := slices.Concat([]string{r.Code, r.Stdin, string(r.StdinBase64)}, r.Command, r.Args)
	for name, value := range r.Env {
		inline = append(inline, name+"="+value)
	}
	if err := e.classes.text(strings.NewReader(strings.Join(inline, "\n"))); err != nil {
		return none, err
	}
	report, err := job.PluginCache.Host.Analyze(ctx,
		plugins.Job{Tenant: job.Entry.Tenant, Files: e.files, Command: command, Analyzers: analyzers})
	if err != nil {
		return none, err
	}
	e.restoreColumns(report.Files)
	for _, file := range report.Files {
		e.addReport(file)
		for _, cause := range file.AdvisoryFailures {
			if failed[cause.Analyzer] == "" {
				failed[cause.Analyzer] = fmt.Sprintf("the analyzer %s could not read %s: %s", cause.Analyzer, file.Path, cause.Message)
			}
		}
	}
	e.addUnanalyzable()
	var judges []*sluicev1.Analyzer
	for _, analyzer := range report.Analyzers {
		judges = append(judges, &sluicev1.Analyzer{Name: analyzer.Name, Digest: analyzer.Digest, Advisory: analyzer.Advisory})
	}
	return Report{e.finish(), judges, append(warnings(failed), savedWarnings(e.files, report.Files)...), e.classes.cpu()}, nil
}

type examination struct {
	Job
	policy.Analysis
	files []plugins.File
	// cell is set if the first of the files stands for a cell with notebook lines.
	cell    *notebook.Cell
	classes *classifier
	budget  int
	// unread holds the paths of uploaded files that are too large to analyse.
	unread map[string]bool
}

// programsFirst orders files so that data cannot use up the budget for source.
func programsFirst(files []*sluicev1.File, command []string) []*sluicev1.File {
	rank := func(file *sluicev1.File) int {
		isSource := scripts.DetectLanguage(file.Path, nil) != ""
		isNamed := slices.ContainsFunc(command, func(word string) bool { return path.Clean(word) == file.Path })
		return slices.Index([]bool{isSource && isNamed, isSource, isNamed, true}, true)
	}
	return slices.SortedStableFunc(slices.Values(files), func(a, b *sluicev1.File) int { return rank(a) - rank(b) })
}

func entryName(language string) string {
	extensions := map[string]string{"python": "py", "javascript": "js", "typescript": "ts", "bash": "sh"}
	return "main." + cmp.Or(extensions[language], language)
}

func (e *examination) addFile(ctx context.Context, file *sluicev1.File) error {
	if file.GetObject() == "" {
		content := request.Content(file)
		e.files = append(e.files, plugins.File{Path: file.Path, Content: content})
		return e.classes.file(ctx, file.Path, bytes.NewReader(content))
	}
	object, err := e.Open(file.GetObject())
	if err != nil {
		return err
	}
	start, err := io.ReadAll(io.LimitReader(stoppable{ctx, object}, int64(min(e.budget, scripts.MaxFileSize))+1))
	if err != nil {
		return err
	}
	if len(start) <= min(e.budget, scripts.MaxFileSize) {
		e.budget -= len(start)
		e.files = append(e.files, plugins.File{Path: file.Path, Content: start})
	} else {
		// It goes in empty, so that the host still says whether the command runs it, and as what.
		e.unread[file.Path] = true
		e.files = append(e.files, plugins.File{Path: file.Path, Language: scripts.DetectLanguage(file.Path, start)})
	}
	return e.classes.file(ctx, file.Path, io.MultiReader(bytes.NewReader(start), object))
}

func (e *examination) addReport(file plugins.FileReport) {
	if e.unread[file.Path] && (file.Analyzed || file.Cause.Kind == plugins.Unparsable) {
		file.Analyzed = false
		file.Cause = &plugins.Cause{Kind: plugins.Unparsable, Message: "it is too large to analyse"}
	}
	e.Capabilities = append(e.Capabilities, file.Capabilities...)
	for _, f := range file.Findings {
		e.Findings = append(e.Findings, policy.Finding{
			Rule: f.Rule, Severity: string(f.Severity), Path: f.Path, Line: f.Line, Column: f.Column,
			Message: f.Message, Analyzer: f.Analyzer, Advisory: f.Advisory,
		})
	}
	for _, imported := range file.Imports {
		e.Imports = append(e.Imports, imported.Name)
	}
	for _, installed := range file.Packages {
		e.Packages = append(e.Packages, policy.Package{Manager: installed.Manager, Name: installed.Name})
	}
	if file.Analyzed {
		return
	}
	kinds := map[plugins.CauseKind]string{plugins.NoAnalyzer: "no-analyzer", plugins.Unparsable: "unparsable"}
	e.Unanalyzed = append(e.Unanalyzed, policy.Unanalyzed{
		Kind: cmp.Or(kinds[file.Cause.Kind], "analyzer-failed"), Path: file.Path, Language: file.Language, Entry: file.Entry,
		Message: explain(file.Cause),
	})
}

// startup matches the variables through which an interpreter or the loader runs other code.
var startup = regexp.MustCompile(
	`^(BASH_ENV|ENV|PS4|SHELLOPTS|PROMPT_COMMAND|BASH_FUNC_.*|PATH|HOME|NODE_OPTIONS|NODE_PATH|LD_.*|PERL5OPT|RUBYOPT|GIT_(CONFIG.*|SSH.*|EXEC_PATH)|PYTHON(STARTUP|PATH|HOME|USERBASE|INSPECT|WARNINGS|BREAKPOINT))$`)

// packageName takes the name from "numpy>=2", "a[b]==1" or "@scope/name@1".
var packageName = regexp.MustCompile(`^@?[A-Za-z0-9._/+-]+`)

// addUnanalyzable lists what else can run.
func (e *examination) addUnanalyzable() {
	r := e.Request
	add := func(kind, name, message string) {
		e.Unanalyzed = append(e.Unanalyzed, policy.Unanalyzed{Kind: kind, Path: name, Message: message})
	}
	if e.Entry.Result.Turn > 1 || r.Resume != "" {
		add("session", r.Session, "the files, packages, variables and processes that earlier turns left are not analysed again")
	}
	e.Unanalyzed = append(e.Unanalyzed, policy.UnanalyzedVolumes(r)...)
	if r.Repo != nil {
		add("repository", r.Repo.Url, "the repository's files are not analysed")
	}
	for _, wanted := range r.Packages {
		add("packages", wanted, "installed packages are not analysed")
		manager, name := request.SplitPackage(r.Language, wanted)
		name = packageName.FindString(name)
		if manager == "pip" { // To pip, Foo_Bar and foo-bar are one package.
			name = strings.NewReplacer("_", "-", ".", "-").Replace(strings.ToLower(name))
		}
		e.Packages = append(e.Packages, policy.Package{Manager: manager, Name: name})
	}
	for _, name := range slices.Sorted(maps.Keys(r.Env)) {
		if startup.MatchString(name) {
			add("environment", name, "this variable can make other code run")
		}
	}
	if len(r.Command) > 0 && len(r.Stdin)+len(r.StdinBase64) > 0 {
		add("stdin", "<stdin>", "the command may run its standard input, which is not analysed")
	}
	if r.StdinOpen {
		add("live-input", "<stdin>", "the program may run what it is sent while it runs, which is not analysed")
	}
}

func (e *examination) finish() *policy.Analysis {
	weight := func(f policy.Finding) int {
		if f.Advisory {
			return -1
		}
		return plugins.Severity(f.Severity).Rank()
	}
	slices.SortStableFunc(e.Findings, func(a, b policy.Finding) int { return weight(b) - weight(a) })
	slices.SortFunc(e.Packages, func(a, b policy.Package) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Manager, b.Manager))
	})
	e.Capabilities = slices.Compact(slices.Sorted(slices.Values(e.Capabilities)))
	e.Imports = slices.Compact(slices.Sorted(slices.Values(e.Imports)))
	e.Packages = slices.Compact(e.Packages)
	e.Classes = e.classes.found()
	return &e.Analysis
}
