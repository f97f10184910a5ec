// Package audit keeps the audit log, and answers questions from it.
//
// Every journal entry and note is already on disk before the step after it can happen. Off the request path a
// [Ledger] turns them into records, chains these by hash, signs them a page at a time, and indexes the pages.
// What admission needs is in memory (live.go), and the history in a database that can be rebuilt (index.go).
package audit

import (
	"encoding/json"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/proto/wire"
)

// Kinds of record that other packages act on.
const (
	KindAccepted = "accepted"
	KindPurge    = "purge"
	// A file operation has a record of its end, and of its start too if it can change anything.
	KindFile      = "file"
	KindFileStart = "file-start"
)

// A Record is one line of the log. It holds no code, output or secret.
type Record struct {
	Seq uint64 `json:"seq"`
	// Prev is the SHA-256 of the line of the record before.
	Prev string    `json:"prev"`
	Time time.Time `json:"time"`
	// Journal is the sequence number of the entry or note that the record was made from.
	Journal uint64 `json:"journal"`
	Kind    string `json:"kind"`
	Outcome string `json:"outcome,omitempty"`
	Actor   string `json:"actor,omitempty"`

	Tenant string `json:"tenant,omitempty"`
	ID     string `json:"id,omitempty"`
	Caller string `json:"caller,omitempty"`
	// The log holds a user's Pseudonym, and a search gives User in its place. Pages of format 1 hold User.
	User      string            `json:"user,omitempty"`
	Pseudonym string            `json:"pseudonym,omitempty"`
	Labels    map[string]string `json:"labels,omitempty"`
	Session   string            `json:"session,omitempty"`
	Turn      uint64            `json:"turn,omitempty"`
	// Holder is the process that has the turn's session.
	Holder string `json:"holder,omitempty"`
	// Generation and Uploads are in the record of acceptance, so that a purge finds them after the journal has lost it.
	Generation string   `json:"generation,omitempty"`
	Uploads    []string `json:"uploads,omitempty"`
	// Next is the step that follows, and empty for a note.
	Next           string            `json:"next,omitempty"`
	RequestDigest  string            `json:"request_digest,omitempty"`
	PolicyRevision string            `json:"policy_revision,omitempty"`
	Backend        string            `json:"backend,omitempty"`
	Expires        time.Time         `json:"expires,omitzero"`
	Used           *Used             `json:"used,omitempty"`
	Details        map[string]string `json:"details,omitempty"`
	// Result holds what this step added to the result, in the contract's JSON.
	Result json.RawMessage `json:"result,omitempty"`
	// Format is set in the first record of a page, from format 2 on.
	Format int `json:"format,omitempty"`

	person person
}

// Used is what an execution consumed.
type Used struct {
	CPUSeconds      float64 `json:"cpu_seconds"`
	WallSeconds     float64 `json:"wall_seconds"`
	MemoryGBSeconds float64 `json:"memory_gb_seconds"`
	USD             float64 `json:"usd"`
}

func (u *Used) add(more Used) {
	u.CPUSeconds += more.CPUSeconds
	u.WallSeconds += more.WallSeconds
	u.MemoryGBSeconds += more.MemoryGBSeconds
	u.USD += more.USD
}

func fromNote(note *sluicev1.Note, mask Mask) Record {
	record := Record{
		Kind:    note.Kind,
		Outcome: note.Outcome,
		Actor:   note.Actor,
		Tenant:  note.Tenant,
		ID:      note.Id,
		Details: mask.values(note.Details),
	}
	if about := note.About; about != nil {
		record.Caller, record.User, record.Labels = note.Actor, about.User, mask.values(about.Labels)
		record.Session, record.Generation = mask.short(about.Session), about.Generation
		record.PolicyRevision, record.Uploads = about.PolicyRevision, about.Objects
	}
	if note.Kind == "session" && note.HeldSeconds > 0 { // Only the stages that hold sessions may write that kind.
		record.Used = &Used{
			CPUSeconds:      note.CpuSeconds,
			WallSeconds:     note.HeldSeconds,
			MemoryGBSeconds: float64(note.MemoryMb) / 1024 * note.HeldSeconds,
			USD:             note.CostUsd,
		}
	}
	return record
}

func fromEntry(x *pipeline.Execution, mask Mask) Record {
	result := x.Result
	record := Record{
		Kind: x.Decision, Outcome: result.Status.Name(), Actor: x.Actor, Next: x.Step,
		Tenant: x.Tenant, ID: x.ID(), Caller: result.Caller, User: result.User, Labels: mask.values(result.Labels),
		PolicyRevision: result.PolicyRevision, Backend: result.Backend,
	}
	if x.Turn != nil {
		record.Session, record.Turn = mask.short(result.Session), result.Turn
	}
	if x.Step == pipeline.StepTurn || x.Step == pipeline.StepRunning || x.Step == pipeline.StepCanceling {
		record.Holder = x.Turn.GetHolder()
	}
	if backend, queued := pipeline.BackendOf(x.Step); queued {
		record.Backend = backend
	}
	added := new(sluicev1.Result)
	switch x.Decision {
	case KindAccepted:
		record.RequestDigest, record.Generation = x.RequestDigest, x.Turn.GetGeneration()
	case "admission":
		added.Grant, added.Warnings = result.Grant, result.Warnings
	case "placement":
		added.Analyzers = result.Analyzers
		added.Capabilities = result.Capabilities
		added.Warnings = result.Warnings
		added.Hold = result.Hold
		added.Findings = result.Findings[:min(len(result.Findings), mostListed)]
	case "approval":
		added.Hold = result.Hold
	case "failover":
		added.Attempts = result.Attempts
	}
	if x.Step == pipeline.StepHeld {
		record.Expires = result.Hold.GetExpiresAt().AsTime()
	}
	if x.Done() && x.Decision != KindPurge {
		addEnding(&record, added, result)
	}
	record.Result = describe(added, mask)
	if len(record.Result) > maxResult {
		record.Result, record.Details = nil, map[string]string{"oversized_result": "sha256:" + hashOf(record.Result)}
	}
	return record
}

// A record must fit in one NATS message. One that did not would stop the log for good.
const (
	mostListed = 50
	maxResult  = 128 << 10
)

func addEnding(record *Record, added, result *sluicev1.Result) {
	added.Reasons = result.Reasons[:min(len(result.Reasons), mostListed)]
	added.Redactions = result.Redactions[:min(len(result.Redactions), mostListed)]
	added.Reported = result.Reported[:min(len(result.Reported), mostListed)]
	added.SessionExpiresAt = result.SessionExpiresAt
	added.UninspectedEgress, added.SoftLimits = result.UninspectedEgress, result.SoftLimits
	if repo := result.Repo; repo != nil {
		added.Repo = &sluicev1.RepoResult{Commit: repo.Commit, PullRequestUrl: repo.PullRequestUrl}
	}
	for _, artifact := range result.Artifacts[:min(len(result.Artifacts), mostListed)] {
		added.Artifacts = append(added.Artifacts, &sluicev1.Artifact{
			Size: artifact.Size, Sha256: artifact.Sha256, Uninspected: artifact.Uninspected,
		})
	}
	if usage := result.Usage; usage != nil {
		added.ExitCode = result.ExitCode
		record.Used = &Used{
			usage.CpuSeconds, usage.WallSeconds, float64(result.Grant.GetMemoryMb()) / 1024 * usage.WallSeconds,
			result.CostUsd,
		}
	}
}

// describe encodes the fields that are set. It leaves out the text that can quote a program or its output.
func describe(added *sluicev1.Result, mask Mask) json.RawMessage {
	if proto.Size(added) == 0 {
		return nil
	}
	for _, finding := range added.Findings {
		finding.Message, finding.Path = "", mask.short(finding.Path)
	}
	for _, found := range slices.Concat(added.Redactions, added.Reported) {
		found.Place = mask.short(found.Place)
	}
	for _, attempt := range added.Attempts {
		attempt.Message = mask.long(attempt.Message)
	}
	for _, repo := range added.Grant.GetRepositories() {
		repo.Url, repo.Push = mask.long(repo.Url), mask.long(repo.Push)
	}
	if added.Hold != nil {
		added.Hold.Comment = mask.long(added.Hold.Comment)
	}
	for _, reasons := range [][]*sluicev1.Reason{added.Reasons, added.Warnings, added.Hold.GetReasons()} {
		for _, reason := range reasons {
			reason.Message = mask.long(reason.Message)
		}
	}
	whole, _ := wire.JSON.Marshal(added)
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(whole, &fields) // It was just encoded.
	for name, value := range fields {
		switch string(value) {
		case `""`, `[]`, `0`, `false`, `"unspecified"`:
			delete(fields, name)
		}
	}
	described, _ := json.Marshal(fields)
	return described
}
