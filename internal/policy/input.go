// Package policy turns what is known of an execution into the input of each Rego package, and the answer into a
// decision. The stages, replay, shadow mode and `sluice policy eval` all decide through it.
//
// Every input field is always present, because a rule over a missing field
// silently allows. policies/schema is generated from the types in this file.
package policy

import (
	"cmp"
	"time"
	"unicode/utf8"

	"github.com/sluice-run/sluice/internal/access"
	"github.com/sluice-run/sluice/internal/store"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// Origin says whose execution it is.
type Origin struct {
	Tenant string `json:"tenant"`
	Caller Caller `json:"caller"`
	// Time is when the request was accepted.
	Time time.Time `json:"-"`
}

// OriginOf returns the origin of a journal entry.
func OriginOf(entry *sluicev1.Entry) Origin {
	return Origin{entry.Tenant, Caller{entry.Result.Caller}, entry.Result.AcceptedAt.AsTime()}
}

// Caller is who NATS authenticated.
type Caller struct {
	Name string `json:"name"`
}

// Claims are what a caller says of a request.
type Claims struct {
	ID     string            `json:"id"`
	User   string            `json:"user"`
	Labels map[string]string `json:"labels"`
}

// NewClaims returns claims with no field missing.
func NewClaims(id, user string, labels map[string]string) Claims {
	return Claims{id, user, object(labels)}
}

// Request is a validated request with its defaults filled in.
type Request struct {
	Claims
	Language   string            `json:"language"`
	Code       string            `json:"code"`
	Command    []string          `json:"command"`
	Args       []string          `json:"args"`
	Env        map[string]string `json:"env"`
	Stdin      string            `json:"stdin"`
	StdinBytes int               `json:"stdin_bytes"`
	Files      []File            `json:"files"`
	Artifacts  []string          `json:"artifacts"`
	// Timeout is in seconds.
	Timeout  float64 `json:"timeout"`
	MemoryMB int32   `json:"memory_mb"`
	CPUs     float64 `json:"cpus"`
	Backend  string  `json:"backend"`
	Template string  `json:"template"`
	Session  string  `json:"session"`
	// Extend is in seconds.
	Extend   float64  `json:"extend"`
	Snapshot string   `json:"snapshot"`
	Resume   string   `json:"resume"`
	Expose   []int32  `json:"expose"`
	Retry    bool     `json:"retry"`
	Network  []string `json:"network"`
	Secrets  []string `json:"secrets"`
	Packages []string `json:"packages"`
	// Internet asks for every host that policy is willing to grant.
	Internet bool `json:"internet"`
	// Deadline is in seconds. OnDeadline is empty if the turn sets none.
	Deadline    float64           `json:"deadline"`
	OnDeadline  string            `json:"on_deadline"`
	Keep        []string          `json:"keep"`
	Annotations map[string]string `json:"annotations"`
	Measure     bool              `json:"measure"`
	Repo        Repo              `json:"repo"`
	Volumes     []Mount           `json:"volumes"`
	Root        bool              `json:"root"`
	Login       string            `json:"login"`

	Cwd        string `json:"cwd"`
	Concurrent bool   `json:"concurrent"`
	// StdinOpen holds for a terminal too.
	StdinOpen bool   `json:"stdin_open"`
	Terminal  bool   `json:"terminal"`
	Shell     string `json:"shell"`
	Kernel    string `json:"kernel"`
	Restart   bool   `json:"restart"`
}

// File is one of a request's files. Text is empty for binary content and for an object.
type File struct {
	Path   string `json:"path"`
	Text   string `json:"text"`
	Object string `json:"object"`
	Bytes  int    `json:"bytes"`
	Mode   uint32 `json:"mode"`
}

// Repo has an empty URL if the request names no repository.
type Repo struct {
	URL         string `json:"url"`
	Ref         string `json:"ref"`
	Push        string `json:"push"`
	Diff        bool   `json:"diff"`
	PullRequest bool   `json:"pull_request"`
	Path        string `json:"path"`
}

// Facts are what policy sees besides the request. They are stored with the
// execution, so that its decisions can be made again.
type Facts struct {
	Deployment
	Analysis *Analysis `json:"analysis,omitempty"`
}

// Deployment is what admission knows of the service.
type Deployment struct {
	Server      Server         `json:"server"`
	Usage       Usage          `json:"usage"`
	Session     Session        `json:"session"`
	Plugins     []Plugin       `json:"plugins"`
	Credentials access.Summary `json:"credentials"`
}

// Server describes the service.
type Server struct {
	// Development holds for `sluice run` and for a loopback server with no users.
	Development bool `json:"development"`
}

// Usage is what finished executions have used.
type Usage struct {
	Tenant Periods `json:"tenant"`
	Caller Periods `json:"caller"`
	User   Periods `json:"user"`
}

// Periods are the present day and month, in UTC.
type Periods struct {
	Day   Spent `json:"day"`
	Month Spent `json:"month"`
}

// Spent is the usage of one period.
type Spent struct {
	Executions int     `json:"executions"`
	CPUSeconds float64 `json:"cpu_seconds"`
	USD        float64 `json:"usd"`
}

// Plugin is an analyzer that policy may pick. A built-in one has no digest here.
type Plugin struct {
	Name    string `json:"name"`
	Digest  string `json:"digest"`
	Builtin bool   `json:"builtin"`
}

// Analysis is what the analysis stage learned.
type Analysis struct {
	Findings     []Finding       `json:"findings"`
	Capabilities []string        `json:"capabilities"`
	Imports      []string        `json:"imports"`
	Packages     []Package       `json:"packages"`
	Unanalyzed   []Unanalyzed    `json:"unanalyzed"`
	Classes      []Class         `json:"classes"`
	Backends     []store.Backend `json:"backends"`
	// Written has the findings of all that file operations have put in the session, whether the turn names them or not.
	Written []Finding `json:"written"`
}

// Finding is one finding of an analyzer.
type Finding struct {
	Rule     string `json:"rule"`
	Severity string `json:"severity"`
	Path     string `json:"path"`
	Line     int    `json:"line"`
	Column   int    `json:"column"`
	Message  string `json:"message"`
	Analyzer string `json:"analyzer"`
	Advisory bool   `json:"advisory"`
}

// Package is one that the request or its code installs.
type Package struct {
	Manager string `json:"manager"`
	Name    string `json:"name"`
}

// Unanalyzed is something that can run and that no analyzer has read.
type Unanalyzed struct {
	// Kind is unparsable, no-analyzer, analyzer-failed, repository, packages,
	// environment, volume, stdin, live-input or session.
	Kind     string `json:"kind"`
	Path     string `json:"path"`
	Language string `json:"language"`
	// Entry marks the program that is started.
	Entry   bool   `json:"entry"`
	Message string `json:"message"`
}

// Class is a kind of sensitive data that the request itself holds.
type Class struct {
	Class    string `json:"class"`
	Category string `json:"category"`
}

// Granted is what admission allowed the sandbox to reach.
type Granted struct {
	Hosts            []string `json:"hosts"`
	UninspectedHosts []string `json:"uninspected_hosts"`
	Repositories     []string `json:"repositories"`
	Secrets          []string `json:"secrets"`
	Packages         bool     `json:"packages"`
	// SharedNetwork says that turns with other access may run beside this one, and that each could use the other's.
	SharedNetwork bool `json:"shared_network"`
}

// AdmissionInput is the input of sluice.admission.
type AdmissionInput struct {
	Origin
	Request Request `json:"request"`
	Deployment
}

// PlacementInput is the input of sluice.placement.
type PlacementInput struct {
	AdmissionInput
	Grant Granted `json:"grant"`
	// Unfit says, by name, why a back end cannot enforce the grant.
	Unfit map[string]string `json:"unfit"`
	Analysis
}

// EgressInput is the input of sluice.egress.
type EgressInput struct {
	Origin
	Request    Claims     `json:"request"`
	Kind       string     `json:"kind"`
	Host       string     `json:"host"`
	Port       int        `json:"port"`
	Method     string     `json:"method"`
	Path       string     `json:"path"`
	Repository string     `json:"repository"`
	Ref        access.Ref `json:"ref"`
}

// ReleaseInput is the input of sluice.release.
type ReleaseInput struct {
	Origin
	Request     Claims `json:"request"`
	Class       string `json:"class"`
	Category    string `json:"category"`
	Destination string `json:"destination"`
	Fingerprint string `json:"fingerprint"`
	Reason      string `json:"reason"`
	Confidence  string `json:"confidence"`
	Path        string `json:"path"`
}

func admissionInput(origin Origin, r *sluicev1.Request, deployment Deployment) AdmissionInput {
	request := Request{
		Claims: NewClaims(r.Id, r.User, r.Labels), Language: r.Language, Code: r.Code,
		Command: list(r.Command), Args: list(r.Args), Env: object(r.Env),
		Stdin: text(r.Stdin, r.StdinBase64), StdinBytes: len(r.Stdin) + len(r.StdinBase64), Files: []File{}, Artifacts: list(r.Artifacts),
		Timeout: r.Timeout.AsDuration().Seconds(), MemoryMB: r.MemoryMb, CPUs: r.Cpus,
		Backend: r.Backend, Template: r.Template, Session: r.Session, Retry: r.Retry,
		Extend: r.Extend.AsDuration().Seconds(), Snapshot: r.Snapshot, Resume: r.Resume, Expose: list(r.Expose),
		Internet: r.Internet, Deadline: r.Deadline.AsDuration().Seconds(), OnDeadline: r.OnDeadline,
		Keep: list(r.Keep), Annotations: object(r.Annotations), Measure: r.Measure,
		Cwd: r.Cwd, Concurrent: r.Concurrent, StdinOpen: r.StdinOpen, Terminal: r.Terminal != nil, Shell: r.Shell,
		Network: list(r.Network), Secrets: list(r.Secrets), Packages: list(r.Packages), Volumes: mountsOf(r), Root: r.Root, Login: r.Login,
		Repo:   Repo{r.Repo.GetUrl(), r.Repo.GetRef(), r.Repo.GetPush(), r.Repo.GetDiff(), r.Repo.GetPullRequest() != nil, r.Repo.GetPath()},
		Kernel: r.Kernel, Restart: r.Restart,
	}
	for _, file := range r.Files {
		request.Files = append(request.Files, File{
			file.Path, text(file.GetText(), file.GetBase64()), file.GetObject(),
			cmp.Or(len(file.GetText()), len(file.GetBase64())), cmp.Or(file.Mode, file.DefaultMode, 0o644),
		})
	}
	credentials := &deployment.Credentials
	credentials.Repositories = list(credentials.Repositories)
	credentials.Secrets = list(credentials.Secrets)
	credentials.Indexes = list(credentials.Indexes)
	deployment.Plugins = list(deployment.Plugins)
	return AdmissionInput{origin, request, deployment}
}

// text returns content as policy sees it, which is the same whether it was sent as text or as base64.
func text(plain string, encoded []byte) string {
	if plain == "" && utf8.Valid(encoded) {
		return string(encoded)
	}
	return plain
}

func list[T any](items []T) []T {
	if items == nil {
		return []T{}
	}
	return items
}

func object(entries map[string]string) map[string]string {
	if entries == nil {
		return map[string]string{}
	}
	return entries
}
