package policy

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice-run/sluice/internal/access"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// Admission is the decision of sluice.admission.
type Admission struct {
	Verdict
	// Grant is nil if the request is denied.
	Grant  *sluicev1.Grant
	Quotas []Quota
	// Settings holds each analyzer's settings.
	Settings map[string]map[string]any
	// HoldFor is how long a held execution waits for an approver.
	HoldFor time.Duration
}

// Record notes in an entry what the later stages need of the decision.
func (a Admission) Record(entry *sluicev1.Entry) (err error) {
	entry.Result.Grant = a.Grant
	entry.HoldReasons = a.Hold
	entry.HoldFor = durationpb.New(a.HoldFor)
	entry.AnalyzerSettings = map[string][]byte{}
	for name, settings := range a.Settings {
		if len(settings) > 0 && err == nil {
			entry.AnalyzerSettings[name], err = json.Marshal(settings)
		}
	}
	return err
}

// A Quota limits a tenant, or each of its callers or users. A nil field sets no limit.
type Quota struct {
	Per                string   `json:"per"`
	Concurrency        *int     `json:"concurrency,omitempty"`
	RatePerMinute      *int     `json:"rate_per_minute,omitempty"`
	ExecutionsPerDay   *int     `json:"executions_per_day,omitempty"`
	ExecutionsPerMonth *int     `json:"executions_per_month,omitempty"`
	CPUSecondsPerDay   *float64 `json:"cpu_seconds_per_day,omitempty"`
	CPUSecondsPerMonth *float64 `json:"cpu_seconds_per_month,omitempty"`
	USDPerDay          *float64 `json:"usd_per_day,omitempty"`
	USDPerMonth        *float64 `json:"usd_per_month,omitempty"`
}

type admissionRules struct {
	verdictRules
	HoldMinutes      []float64             `json:"hold_minutes"`
	Limits           []map[string]float64  `json:"limits"`
	Quotas           []exact[Quota]        `json:"quotas"`
	Hosts            []exact[hostRule]     `json:"hosts"`
	Repositories     []exact[repoRule]     `json:"repositories"`
	Secrets          []string              `json:"secrets"`
	Packages         bool                  `json:"packages"`
	Root             bool                  `json:"root"`
	Previews         []exact[previewRule]  `json:"previews"`
	Analyzers        []exact[analyzerRule] `json:"analyzers"`
	Sessions         []exact[sessionRule]  `json:"sessions"`
	Volumes          []exact[volumeRule]   `json:"volumes"`
	AcceptSoftLimits bool                  `json:"accept_soft_limits"`
	LiveInput        bool                  `json:"live_input"`
	SharedNetwork    bool                  `json:"shared_network"`
	RequireCgroups   bool                  `json:"require_cgroups"`
}

type hostRule struct {
	Host    string `json:"host"`
	Inspect *bool  `json:"inspect"`
}

type repoRule struct {
	URL         string `json:"url"`
	Push        string `json:"push"`
	PullRequest bool   `json:"pull_request"`
}

type analyzerRule struct {
	Name     string         `json:"name"`
	Digest   string         `json:"digest"`
	Advisory bool           `json:"advisory"`
	Settings map[string]any `json:"settings"`
}

const stageAdmission = "admission"

// Admit decides whether a request may run. A fault in the policy denies it.
func (p *Policy) Admit(ctx context.Context, origin Origin, request *sluicev1.Request, deployment Deployment) Admission {
	decision, err := p.admit(ctx, origin, request, deployment)
	if err != nil {
		return Admission{Verdict: failed(stageAdmission, err)}
	}
	if len(decision.Deny) > 0 {
		decision.Grant = nil
	}
	return decision
}

func (p *Policy) admit(ctx context.Context, origin Origin, request *sluicev1.Request, deployment Deployment) (Admission, error) {
	var rules admissionRules
	if err := p.evaluate(ctx, "admission", origin, admissionInput(origin, request, deployment), &rules); err != nil {
		return Admission{}, err
	}
	limits, err := lowest(rules.Limits)
	if err != nil {
		return Admission{}, err
	}
	decision := Admission{
		Verdict: rules.verdict(stageAdmission), Grant: limits.grant(request), Quotas: values(rules.Quotas),
		Settings: map[string]map[string]any{}, HoldFor: 24 * time.Hour,
	}
	if len(rules.HoldMinutes) > 0 {
		decision.HoldFor = time.Duration(min(slices.Min(rules.HoldMinutes), 366*24*60) * float64(time.Minute))
	}
	grant := decision.Grant
	grant.SoftLimits = rules.AcceptSoftLimits && !rules.RequireCgroups
	grant.Secrets, grant.Packages = rules.Secrets, rules.Packages
	grant.Root = rules.Root && request.Root
	grant.LiveInput, grant.SharedNetwork = rules.LiveInput && request.StdinOpen, rules.SharedNetwork && request.Session != ""
	overSession, err := grantSession(grant, values(rules.Sessions), request, deployment.Session)
	if grant.Session != nil {
		grant.Session.MaxTimeout = durationpb.New(time.Duration(limits["timeout_seconds"] * float64(time.Second)).Truncate(time.Millisecond))
	}
	unexposed, fault := grantPreviews(grant, values(rules.Previews), request)
	unattached, volumeFault := grantVolumes(grant, values(rules.Volumes), request)
	err = errors.Join(
		err, fault, volumeFault,
		grantHosts(grant, values(rules.Hosts)),
		grantRepositories(grant, values(rules.Repositories)),
		decision.chooseAnalyzers(values(rules.Analyzers), deployment.Plugins),
		checkQuotas(decision.Quotas),
	)
	if len(decision.Deny) == 0 {
		decision.Deny = slices.Concat(limits.exceeded(request), ungranted(request, grant), overSession, unattached, unexposed)
	}
	return decision, err
}

func grantHosts(grant *sluicev1.Grant, rules []hostRule) error {
	inspect := map[string]bool{}
	for _, rule := range rules {
		host, err := access.CanonicalHost(rule.Host)
		if err != nil {
			return fmt.Errorf("hosts: %w", err)
		}
		inspect[host] = inspect[host] || rule.Inspect == nil || *rule.Inspect
	}
	for _, host := range slices.Sorted(maps.Keys(inspect)) {
		grant.Hosts = append(grant.Hosts, &sluicev1.HostGrant{Host: host, Inspect: inspect[host]})
	}
	return nil
}

func grantRepositories(grant *sluicev1.Grant, rules []repoRule) error {
	for _, rule := range rules {
		url := rule.URL
		if !strings.HasSuffix(url, "/") { // A prefix is checked when the gateway opens it.
			var err error
			if url, err = access.CanonicalRepository(url); err != nil {
				return fmt.Errorf("repositories: %w", err)
			}
		}
		grant.Repositories = append(grant.Repositories, &sluicev1.RepoGrant{Url: url, Push: rule.Push, PullRequest: rule.PullRequest})
	}
	return nil
}

// chooseAnalyzers merges the rules by name, and fixes each pushed plugin's digest.
func (a *Admission) chooseAnalyzers(rules []analyzerRule, plugins []Plugin) error {
	chosen := map[string]*sluicev1.Analyzer{}
	for _, rule := range rules {
		analyzer := chosen[rule.Name]
		if analyzer == nil {
			analyzer = &sluicev1.Analyzer{Name: rule.Name, Advisory: true}
			chosen[rule.Name], a.Settings[rule.Name] = analyzer, map[string]any{}
		}
		if rule.Digest != "" {
			if analyzer.Digest != "" && analyzer.Digest != rule.Digest {
				return fmt.Errorf("analyzers: %s is pinned to two digests", rule.Name)
			}
			analyzer.Digest = rule.Digest
		}
		analyzer.Advisory = analyzer.Advisory && rule.Advisory
		maps.Copy(a.Settings[rule.Name], rule.Settings)
	}
	for _, plugin := range plugins {
		if analyzer := chosen[plugin.Name]; analyzer != nil && analyzer.Digest == "" {
			analyzer.Digest = plugin.Digest
		}
	}
	for _, name := range slices.Sorted(maps.Keys(chosen)) {
		a.Grant.Analyzers = append(a.Grant.Analyzers, chosen[name])
	}
	return nil
}

func checkQuotas(quotas []Quota) error {
	for _, quota := range quotas {
		if !slices.Contains([]string{"tenant", "caller", "user"}, quota.Per) {
			return fmt.Errorf("quotas: `per` must be tenant, caller or user, not %q", quota.Per)
		}
	}
	return nil
}

// ungranted denies whatever the request asks for that no rule has granted. So a bundle that does not mention
// something does not allow it.
func ungranted(request *sluicev1.Request, grant *sluicev1.Grant) (deny []*sluicev1.Reason) {
	refuse := func(rule, what string) {
		deny = append(deny, pipeline.Reason(stageAdmission, "not-granted", "%s is not granted by any `%s` rule of the policy", what, rule))
	}
	for _, host := range request.Network {
		if !slices.ContainsFunc(grant.Hosts, func(granted *sluicev1.HostGrant) bool { return granted.Host == host }) {
			refuse("hosts", "host "+host)
		}
	}
	for _, secret := range request.Secrets {
		if !slices.Contains(grant.Secrets, secret) {
			refuse("secrets", "secret "+secret)
		}
	}
	if len(request.Packages) > 0 && !grant.Packages {
		refuse("packages", "installing packages")
	}
	if request.Root && !grant.Root {
		refuse("root", "root")
	}
	if request.StdinOpen && !grant.LiveInput {
		refuse("live_input", "open standard input, or a terminal,")
	}
	if repo := request.Repo; repo != nil && !slices.ContainsFunc(grant.Repositories, func(granted *sluicev1.RepoGrant) bool {
		return granted.Url == repo.Url && (repo.Push == "" || repo.Push == granted.Push) && (repo.PullRequest == nil || granted.PullRequest)
	}) {
		refuse("repositories", "this use of "+repo.Url)
	}
	return deny
}
