package e2bapi

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/internal/suggest"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

const interpreterTemplate = "code-interpreter-v1"

// stockTemplates gives the stored templates that stand for each of E2B's own, best first. With none of them, a sandbox
// gets its back end's default.
var stockTemplates = map[string][]string{
	"base":              {"base"},
	interpreterTemplate: {interpreterTemplate, "data-science"},
}

type newSandbox struct {
	TemplateID      string            `json:"templateID"`
	Timeout         *int64            `json:"timeout"`
	CPUCount        float64           `json:"cpuCount"`
	MemoryMB        int32             `json:"memoryMB"`
	Metadata        map[string]string `json:"metadata"`
	EnvVars         map[string]string `json:"envVars"`
	AutoPause       bool              `json:"autoPause"`
	AutoPauseMemory *bool             `json:"autoPauseMemory"`
	AutoResume      struct {
		Enabled bool `json:"enabled"`
	} `json:"autoResume"`
	Internet        *bool          `json:"allow_internet_access"`
	Network         network        `json:"network"`
	VolumeMounts    []volumeMount  `json:"volumeMounts"`
	PausedRetention *int64         `json:"pausedRetentionSeconds"`
	IAM             map[string]any `json:"iam"`
}

type volumeMount struct {
	Name string `json:"name"`
	Path string `json:"path"`
}

// A ticket tells an SDK how to reach a sandbox.
type ticket struct {
	SandboxID    string `json:"sandboxID"`
	TemplateID   string `json:"templateID"`
	ClientID     string `json:"clientID"`
	EnvdVersion  string `json:"envdVersion"`
	Domain       string `json:"domain"`
	Token        string `json:"envdAccessToken"`
	TrafficToken string `json:"trafficAccessToken"`
}

func (c *caller) ticket(id, template string) ticket {
	token := c.seals.seal(forSandbox, id, c.key)
	return ticket{
		SandboxID: id, TemplateID: template, ClientID: "sluice", EnvdVersion: envdVersion, Domain: c.domain, Token: token, TrafficToken: token,
	}
}

func valueOr[T any](given *T, otherwise T) T {
	if given == nil {
		return otherwise
	}
	return *given
}

func (n newSandbox) settings() (settings, error) {
	switch {
	case len(n.IAM) > 0:
		return settings{}, unsupported("iam", "the operator configures `secrets`, which the gateway adds to requests")
	case n.PausedRetention != nil:
		return settings{}, unsupported("paused retention", "a paused sandbox is kept for settings.sessions.max_lifetime_seconds of the policy")
	}
	s := settings{
		Template: cmp.Or(n.TemplateID, "base"), Timeout: valueOr(n.Timeout, defaultTimeout), OnTimeout: sluicev1.DeadlineClose,
		AutoResume: n.AutoResume.Enabled, Private: !valueOr(n.Network.PublicTraffic, true), Volumes: n.VolumeMounts,
	}
	if n.AutoPause {
		s.OnTimeout = pauseAction(n.AutoPauseMemory)
	}
	return s, nil
}

func pauseAction(memory *bool) string {
	if valueOr(memory, true) {
		return sluicev1.DeadlinePause
	}
	return sluicev1.DeadlinePauseFiles
}

func (c *caller) create(w http.ResponseWriter, r *http.Request) error {
	var body newSandbox
	if err := readJSON(r, &body); err != nil {
		return err
	}
	chosen, err := body.settings()
	if err != nil {
		return err
	}
	first := &sluice.Request{
		Session: c.newID(r.Header.Get("Idempotency-Key")), MemoryMb: body.MemoryMB, Cpus: body.CPUCount,
		Labels: body.Metadata, Env: body.EnvVars, Keep: []string{"labels"}, Annotations: map[string]string{},
	}
	if len(first.Env) > 0 {
		first.Keep = append(first.Keep, "env")
	}
	for _, volume := range body.VolumeMounts {
		first.Volumes = append(first.Volumes, &sluice.Mount{Name: volume.Name, Path: volume.Path, Write: true})
	}
	body.Network.Internet = body.Internet
	if err := cmp.Or(c.startFrom(r.Context(), chosen.Template, first), body.Network.apply(first)); err != nil {
		return err
	}
	if err := c.open(r.Context(), first, chosen); err != nil {
		return err
	}
	return writeJSON(w, http.StatusCreated, c.ticket(first.Session, chosen.Template))
}

// newID returns the id of a new sandbox, which is the same whenever a caller gives the same idempotency key.
func (c *caller) newID(idempotencyKey string) string {
	return idFor(c.Tenant, letters(c.seals.derive("id", c.key, cmp.Or(idempotencyKey, rand.Text())), idRandom))
}

// startFrom sets what a first turn starts from: one of E2B's own templates, a snapshot, or a template of Sluice's.
func (c *caller) startFrom(ctx context.Context, name string, first *sluice.Request) error {
	if stored, stock := stockTemplates[name]; stock {
		if i := slices.IndexFunc(stored, func(name string) bool { return c.HasTemplate(ctx, name) }); i >= 0 {
			first.Template = stored[i]
		}
		if name == interpreterTemplate {
			first.Language = "python" // A pool then gives it a sandbox whose interpreter is waiting.
		}
		return nil
	}
	snapshot, err := c.findSnapshot(ctx, name)
	switch {
	case err != nil:
		return err
	case snapshot != nil:
		resumeFrom(snapshot.Name, snapshot.Annotations, first)
	case request.CheckName("template", name) == nil && c.HasTemplate(ctx, name):
		first.Template = name
	case name == "mcp-gateway":
		return unsupported("E2B's MCP gateway", "start the MCP server with a command, or build a template of this name")
	default:
		return notFound("there is no template or snapshot %s: `sluice template list` shows the templates", suggest.Quote(name))
	}
	return nil
}

// resumeFrom opens a first turn from a snapshot, without the keys that were recorded for the sandbox that it was taken of.
func resumeFrom(snapshot string, annotations map[string]string, first *sluice.Request) {
	first.Resume = snapshot
	for name := range annotations {
		if strings.HasPrefix(name, keyAnnotation) {
			first.Annotations[name] = ""
		}
	}
}

// open takes the first turn of a sandbox, with root if policy allows that.
func (c *caller) open(ctx context.Context, first *sluice.Request, chosen settings) error {
	if _, err := chosen.withTimeout(first, chosen.Timeout); err != nil {
		return err
	}
	name, sealed := c.keyRecord(first.Session)
	first.Annotations[name], first.Annotations[settingsAnnotation] = sealed, asJSON(chosen)
	first.Id, first.Login = first.Session, defaultUser
	first.Concurrent = true // The session then shows how long policy lets its commands run.

	var result *sluice.Result
	var err error
	tryRoot := first.Resume == "" && c.HasRoot() // A fork has what its snapshot had.
	if tryRoot {
		rooted := proto.CloneOf(first)
		rooted.Id, rooted.Root = first.Id+"-root", true
		result, err = c.run(ctx, rooted)
	}
	// Any rule may be what denies root. If it was something else, the second answer says what.
	if refused := hasStatus(err, sluicev1.Status_STATUS_DENIED); !tryRoot || refused && result.RetryAfter == nil {
		result, err = c.run(ctx, first)
	}
	if err != nil || !result.StateLost && !sluicev1.Pauses(chosen.OnTimeout) {
		return err
	}
	s, err := c.sandbox(ctx, first.Session)
	if err != nil || s.paused() {
		return err
	}
	return s.change(ctx, s.keepLong(new(sluice.Request)))
}

// A network holds E2B's rules for what a sandbox can reach, and for who can reach it.
type network struct {
	AllowOut      []string `json:"allowOut,omitempty"`
	DenyOut       []string `json:"denyOut,omitempty"`
	Internet      *bool    `json:"allow_internet_access,omitempty"`
	PublicTraffic *bool    `json:"allowPublicTraffic,omitempty"`

	Rules           map[string][]map[string]any `json:"rules,omitempty"`
	EgressProxy     map[string]any              `json:"egressProxy,omitempty"`
	DNSServers      []string                    `json:"dnsServers,omitempty"`
	HTTPSPorts      []int                       `json:"httpsPorts,omitempty"`
	MaskRequestHost string                      `json:"maskRequestHost,omitempty"`
}

// everywhere is how E2B names all addresses.
var everywhere = []string{"0.0.0.0/0", "::/0"}

func isEverywhere(addresses string) bool { return slices.Contains(everywhere, addresses) }

// apply has a turn ask for the network, and keep it for those that follow.
func (n network) apply(r *sluice.Request) error {
	switch {
	case len(n.Rules) > 0:
		return unsupported("network.rules", "the operator configures `secrets`, which the gateway adds to requests")
	case n.EgressProxy != nil:
		return unsupported("network.egressProxy", "the operator sets egress.proxy")
	case len(n.DNSServers) > 0:
		return unsupported("network.dnsServers", "the gateway looks up every name")
	case len(n.HTTPSPorts) > 0:
		return unsupported("network.httpsPorts", "serve plain HTTP in the sandbox")
	case n.MaskRequestHost != "" && n.MaskRequestHost != "localhost:${PORT}":
		return unsupported("that network.maskRequestHost", "a server in the sandbox always sees the host localhost:${PORT}")
	case len(slices.DeleteFunc(slices.Clone(n.DenyOut), isEverywhere)) > 0 && !slices.ContainsFunc(n.DenyOut, isEverywhere):
		return unsupported("denying single addresses", "deny all traffic, and allow the hosts that are needed")
	}
	r.Network = slices.DeleteFunc(slices.Clone(n.AllowOut), isEverywhere)
	r.Internet = n.open()
	r.Keep = append(r.Keep, "network")
	n.PublicTraffic = nil // It cannot be changed, so it is among the settings.
	r.Annotations[networkAnnotation] = asJSON(n)
	return nil
}

// open reports whether the rules ask for all that policy grants.
func (n network) open() bool {
	return valueOr(n.Internet, true) && len(n.DenyOut) == 0 || slices.ContainsFunc(n.AllowOut, isEverywhere)
}

func (s *sandbox) network() (n network) {
	_ = json.Unmarshal([]byte(s.session.Annotations[networkAnnotation]), &n) // Without it there are no rules.
	return n
}

func (s *sandbox) setNetwork(w http.ResponseWriter, r *http.Request) error {
	var body network
	turn := &sluice.Request{Annotations: map[string]string{}}
	if err := cmp.Or(readJSON(r, &body), s.mustRun()); err != nil {
		return err
	}
	if err := body.apply(turn); err != nil {
		return err
	}
	return noContent(w, s.change(r.Context(), turn))
}
