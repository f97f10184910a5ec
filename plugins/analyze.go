package plugins

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/sluice-run/sluice/plugins/scripts"
)

// CommandPath stands for [Job.Command] in a report.
const CommandPath = "<command>"

// maxDepth is how many programs deep, one written inside another, analysis goes.
const maxDepth = 8

// A Job is the code of one execution, and the analyzers to run on it.
type Job struct {
	// Tenant keeps cached verdicts apart, so that the speed of an answer does
	// not tell one tenant what another has run.
	Tenant string
	Files  []File
	// Command is an argument list, analysed as a shell command and counted as
	// an entry. A file of the job that it runs becomes an entry too.
	Command   []string
	Analyzers []Use
}

// A File is one file of a job.
type File struct {
	Path     string
	Language string // if empty, [scripts.DetectLanguage] decides
	Content  []byte
	Entry    bool // it is the program that is started
}

// A Use is a plugin as one job applies it.
type Use struct {
	Plugin   *Plugin
	Settings map[string]any
	// An Advisory plugin adds findings, marked as such, and nothing else. Its
	// failure does not make a file count as not analysed.
	Advisory bool
}

// Analyze runs the job's analyzers, each in an instance that no other job has
// used. Whatever a plugin or a file does wrong is in the report: an error means
// that the job is malformed or that ctx ended.
func (h *Host) Analyze(ctx context.Context, job Job) (*Report, error) {
	a := make(analysis, len(job.Analyzers))
	for i, use := range job.Analyzers {
		var err error
		if a[i], err = newSession(h, job.Tenant, use); err != nil {
			return nil, err
		}
		defer a[i].close()
	}

	files := slices.Clone(job.Files)
	for i, file := range files {
		files[i].Language = canonicalLanguage(file.Language)
		if file.Language == "" {
			files[i].Language = scripts.DetectLanguage(file.Path, file.Content)
		}
	}
	if len(job.Command) > 0 {
		markEntry(files, job.Command)
		files = append(files, File{Path: CommandPath, Language: "bash", Content: commandLine(job.Command), Entry: true})
	}

	report := &Report{Files: make([]FileReport, len(files))}
	// Entries go first, so that other files cannot use up the plugins' time. The limit covers the whole job: with
	// one for each file, a request with many files could hold a worker for long.
	for _, entry := range []bool{true, false} {
		for i, file := range files {
			if file.Entry == entry {
				report.Files[i] = a.asSaved(ctx, file, i == len(job.Files))
				report.Files[i].tidy()
			}
			if err := ctx.Err(); err != nil {
				return nil, err
			}
		}
	}
	for _, s := range a {
		if s.used {
			report.Analyzers = append(report.Analyzers, Judge{s.Plugin.Name(), s.version, s.Plugin.Digest(), s.Advisory})
		}
	}
	return report, nil
}

// An analysis is the state of one job: a session for each of its plugins.
type analysis []*session

// file analyses a file in two rounds, the second for plugins that need the
// facts from the first, and then the programs written inside it.
func (a analysis) file(ctx context.Context, file File, depth int, isCommand bool) FileReport {
	report := FileReport{Path: file.Path, Language: file.Language, Entry: file.Entry}
	var first, second analysis
	understood := false
	for _, s := range a {
		switch scope := s.Plugin.scope; {
		case !s.Plugin.reads(file.Language):
		case scope.NeedsFacts:
			second = append(second, s)
		default:
			first = append(first, s)
			understood = understood || !s.Advisory && slices.Contains(scope.Languages, file.Language)
		}
	}
	if !understood {
		report.Cause = &Cause{Kind: NoAnalyzer, Message: "there is no analyzer for " + cmp.Or(file.Language, "this type of file")}
	}
	if len(file.Content) > scripts.MaxFileSize {
		if understood {
			report.Cause = &Cause{Kind: Unparsable, Message: fmt.Sprintf("it is larger than %d MiB", scripts.MaxFileSize>>20)}
		}
		return report
	}

	found := facts{Imports: []Import{}, Calls: []call{}}
	var scripts []script
	for _, round := range []analysis{first, second} {
		for i, answer := range round.ask(ctx, file, &found) {
			report.add(round[i], answer)
			if answer.reply != nil && !round[i].Advisory {
				found.Imports = append(found.Imports, answer.reply.Imports...)
				found.Calls = append(found.Calls, answer.reply.Calls...)
				scripts = append(scripts, answer.reply.Scripts...)
			}
		}
	}
	for _, s := range scripts {
		if ctx.Err() != nil || report.Cause != nil && report.Cause.Kind == PluginFailed {
			break
		}
		inner := FileReport{Cause: &Cause{Kind: Unparsable, Message: fmt.Sprintf("it is inside %d other programs", maxDepth)}}
		if depth < maxDepth {
			// No extension: the outer file's would mislead the inner one's analyzer.
			inner = a.file(ctx, File{Path: file.Path + "#inner", Language: s.Language, Content: []byte(s.Code)}, depth+1, false)
		}
		report.addInner(s, inner, isCommand)
	}
	return report
}

// ask has the given plugins analyse a file, in parallel.
func (a analysis) ask(ctx context.Context, file File, found *facts) []answer {
	answers := make([]answer, len(a))
	var others sync.WaitGroup
	for i := len(a) - 1; i >= 0; i-- {
		if ask := func() { answers[i] = a[i].ask(ctx, file, found) }; i > 0 {
			others.Go(ask)
		} else {
			ask()
		}
	}
	others.Wait()
	return answers
}

func (r *FileReport) add(s *session, answer answer) {
	for line := range strings.Lines(answer.log) {
		r.Log = append(r.Log, s.Plugin.Name()+": "+printable(strings.TrimSuffix(line, "\n"), maxMessage))
	}
	switch {
	case answer.cause == nil:
	case s.Advisory:
		r.AdvisoryFailures = append(r.AdvisoryFailures, *answer.cause)
	default:
		r.fail(answer.cause)
	}
	if answer.reply == nil {
		return
	}
	for _, f := range answer.reply.Findings {
		f.Path, f.Analyzer, f.Advisory = r.Path, s.Plugin.Name(), s.Advisory
		r.Findings = append(r.Findings, f)
	}
	if !s.Advisory {
		r.Capabilities = append(r.Capabilities, answer.reply.Capabilities...)
		r.Imports = append(r.Imports, answer.reply.Imports...)
		r.Packages = append(r.Packages, answer.reply.Packages...)
	}
}

// addInner reports what was found in an inner program at its place in the outer.
func (r *FileReport) addInner(s script, inner FileReport, isCommand bool) {
	for _, f := range inner.Findings {
		f.Path, f.Line, f.Column = r.Path, s.Line, s.Column
		r.Findings = append(r.Findings, f)
	}
	for _, i := range inner.Imports {
		r.Imports = append(r.Imports, Import{i.Name, s.Line, s.Column})
	}
	for _, p := range inner.Packages {
		p.Line, p.Column = s.Line, s.Column
		r.Packages = append(r.Packages, p)
	}
	r.Capabilities = append(r.Capabilities, inner.Capabilities...)
	r.AdvisoryFailures = append(r.AdvisoryFailures, inner.AdvisoryFailures...)
	r.Log = append(r.Log, inner.Log...)

	switch cause := inner.Cause; {
	case cause == nil:
	case cause.Kind == PluginFailed, isCommand: // In a command, the inner program is the real program.
		r.fail(cause)
	default:
		// An inner program that does not parse hides no more than one built at run time, which is allowed as a
		// capability.
		r.Capabilities = append(r.Capabilities, "eval")
		r.Findings = append(r.Findings, Finding{
			Rule: "inner-program-not-analyzed", Severity: Medium, Line: s.Line, Column: s.Column, Path: r.Path,
			Analyzer: "sluice", Message: fmt.Sprintf("the %s program written here was not analysed: %s", s.Language, cause.Message),
		})
	}
}

// fail keeps the gravest cause, so that "no analyzer" never hides a failure.
func (r *FileReport) fail(cause *Cause) {
	order := []CauseKind{NoAnalyzer, Unparsable, PluginFailed}
	if r.Cause == nil || slices.Index(order, cause.Kind) > slices.Index(order, r.Cause.Kind) {
		r.Cause = cause
	}
}

func (r *FileReport) tidy() {
	r.Analyzed = r.Cause == nil
	slices.Sort(r.Capabilities)
	r.Capabilities = append([]string{}, slices.Compact(r.Capabilities)...)

	// Advisory findings have a limit of their own, so they cannot crowd out the rest.
	var required, advisory []Finding
	seen := map[Finding]bool{}
	for _, f := range r.Findings {
		key := f
		key.Analyzer = "" // an outer and an inner analyzer may see the same thing
		switch {
		case seen[key]:
		case f.Advisory:
			advisory = append(advisory, f)
		default:
			required = append(required, f)
		}
		seen[key] = true
	}
	r.Findings = append(append([]Finding{}, mostSevere(required)...), mostSevere(advisory)...)
	slices.SortStableFunc(r.Findings, func(a, b Finding) int { return cmp.Or(a.Line-b.Line, a.Column-b.Column) })
}
