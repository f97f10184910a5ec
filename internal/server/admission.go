package server

import (
	"context"
	"crypto/ed25519"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sluice-run/sluice/internal/audit"
	"github.com/sluice-run/sluice/internal/policy"
	"github.com/sluice-run/sluice/internal/scan"
	"github.com/sluice-run/sluice/internal/server/admin"
	"github.com/sluice-run/sluice/internal/signing"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	"github.com/sluice-run/sluice/policies"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/stages/admission"
)

// admissionSlots is high because admission mostly waits for the disk.
const admissionSlots = 64

// startAdmission starts the admission stage, with the audit ledger and the admin API that run beside it.
func (s *Server) startAdmission(ctx context.Context, st *store.Store, loadPolicy func() (loaded, error)) error {
	keys, tokens, err := s.startTokens(st) // First, since NATS already takes logins.
	if err != nil {
		return err
	}
	first, err := loadPolicy()
	if err != nil {
		return err
	}
	key, err := s.auditKey(store.Clustered(st.Conn))
	if err != nil {
		return err
	}
	ledger, err := audit.Open(ctx, st, audit.Options{Key: key, Masks: s.auditMasks(first.policy), Dir: s.auditIndexDir(), Log: s.Log})
	if err != nil {
		return err
	}
	s.onClose(ledger.Close)
	operators := &admin.Server{
		Store:       st,
		Ledger:      ledger,
		Policies:    s.policies,
		Keys:        keys,
		Tokens:      tokens,
		Host:        s.host,
		Log:         s.Log,
		PolicyKeys:  s.Config.Signing.PolicyKeys,
		PluginKeys:  s.Config.Signing.PluginKeys,
		Languages:   s.languages,
		Development: s.development(),
		KeepAudit:   time.Duration(s.Config.Retention.OfAudit()),
	}
	if err := s.startPolicy(ctx, operators, first); err != nil {
		return err
	}
	if s.lasts() {
		s.auditKeys(ctx, st, "audit", ledger.Key())
		s.auditKeys(ctx, st, "policy", s.Config.Signing.PolicyKeys...)
		s.auditKeys(ctx, st, "plugin", s.Config.Signing.PluginKeys...)
		if s.embedded != nil {
			s.auditKeys(ctx, st, "login", s.logins()...)
		}
	}
	if s.Only == nil {
		if err := s.startAdminAPI(ctx, operators); err != nil {
			return err
		}
	}
	s.startPreviews(st.Conn)
	s.prepareE2B(st, key)
	keep := s.Config.Retention
	service, err := admission.Start(ctx, admission.Options{
		Config:       admission.Config{Store: st, Policies: s.policies, Ledger: ledger, Development: s.development()},
		Sessions:     s.startSessions(st, ledger),
		Languages:    s.languages,
		MaxBacklog:   s.Config.MaxBacklog,
		MaxUploadMB:  s.Config.MaxUploadMB,
		KeepRequests: time.Duration(keep.Requests),
		KeepOutput:   time.Duration(keep.Output),
		KeepAudit:    time.Duration(keep.Audit),
		WorkerWait:   time.Duration(s.Config.Dispatch.WorkerWait),
		OneShot:      s.Only != nil,
		Name:         s.Config.Dispatch.Name,
		Observer:     s.monitor,
		Log:          s.Log,
	})
	if err != nil {
		return err
	}
	if s.Only == nil {
		s.stopIntake = service.StopIntake
	}
	s.onClose(service.Close)
	s.background(func(ctx context.Context) { s.runner(ctx, st, pipeline.StepAdmission, service.Stage, admissionSlots) })
	return nil
}

func (s *Server) startAdminAPI(ctx context.Context, operators *admin.Server) error {
	// NATS already takes logins, and a rebuild of the index can be long.
	if err := s.auditNATSEvents(operators.Store); err != nil {
		return err
	}
	// Budgets and backlogs come from the index, so it is brought up to date before the first request.
	if err := operators.Ledger.Sync(ctx); err != nil {
		return err
	}
	live, _ := operators.Store.Registry.History(store.KindPolicy, store.PolicyLive).Current()
	if err := operators.CheckRetention(ctx, live.Digest); err != nil {
		return err
	}
	stop, err := operators.Start()
	if err != nil {
		return err
	}
	s.onClose(stop)
	s.monitor.WatchDeployment(operators.Store, operators.Ledger, s.Config.MaxBacklog)
	return nil
}

type loaded struct {
	bundle policies.Bundle
	policy *policy.Policy
}

func load(ctx context.Context, dir string) (l loaded, err error) {
	if l.bundle, l.policy, err = policy.Load(ctx, dir); err == nil {
		go l.policy.Scanner.Warm()
	}
	return l, err
}

// startPolicy makes the folder's policy live. With no folder a pushed policy
// stays, and otherwise the default of this release applies.
func (s *Server) startPolicy(ctx context.Context, operators *admin.Server, first loaded) error {
	revision := store.Revision{Actor: s.Config.Dispatch.Name, Comment: "from the policy folder"}
	if s.PolicyDir == "" {
		if live, ok := operators.Store.Registry.History(store.KindPolicy, store.PolicyLive).Current(); ok && !live.Builtin {
			return nil
		}
		revision.Comment, revision.Builtin = "the default policy", true
	}
	if _, err := operators.Publish(ctx, store.PolicyLive, first.bundle, first.policy, revision); err != nil {
		return err
	}
	if s.PolicyDir != "" && s.Only == nil {
		s.background(func(ctx context.Context) { s.followPolicy(ctx, operators, first.policy.Revision, revision) })
	}
	return nil
}

// followPolicy publishes each edit that passes the checks. It waits for the
// folder to be the same twice, so that half a save does not go live.
func (s *Server) followPolicy(ctx context.Context, operators *admin.Server, handled string, revision store.Revision) {
	for tick, before := time.Tick(200*time.Millisecond), handled; ; {
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
		bundle, err := policies.Load(s.PolicyDir)
		now := bundle.Digest()
		settled := now == before
		before = now
		if !settled || now == handled {
			continue
		}
		var compiled *policy.Policy
		if err == nil {
			compiled, err = policy.Check(ctx, bundle, false)
		}
		if err != nil {
			handled = now
			s.Log.Error("the edited policy was refused, and the last good one stays", "error", err)
		} else if _, err := operators.Publish(ctx, store.PolicyLive, bundle, compiled, revision); err != nil {
			s.Log.Error("cannot publish the edited policy; trying again", "error", err)
		} else {
			handled = now
			s.Log.Info("the edited policy is live", "revision", now)
		}
	}
}

func (s *Server) auditKey(clustered bool) (key ed25519.PrivateKey, err error) {
	switch {
	case s.Only != nil || (s.embedded != nil && s.DataDir == ""): // The log is lost when the process ends, so a temporary key will do.
		_, key, err = ed25519.GenerateKey(nil)
		return key, err
	case s.Config.Signing.AuditKeyFile != "":
		return signing.ReadKey(s.Config.Signing.AuditKeyFile)
	}
	if given := filepath.Join(s.Remote.Credentials, "audit.key"); s.Remote.Credentials != "" {
		if _, err := os.Stat(given); err == nil {
			return signing.ReadKey(given)
		}
	}
	if clustered {
		return nil, errors.New("on a cluster every admission process must sign the audit log with the same key: " +
			"put audit.key in the --credentials folder, or set signing.audit_key_file")
	}
	path := filepath.Join(s.DataDir, "audit.key")
	if err := os.MkdirAll(s.DataDir, 0o700); err != nil {
		return nil, err
	}
	if key, err = signing.CreateKey(path); errors.Is(err, fs.ErrExist) {
		return signing.ReadKey(path)
	}
	return key, err
}

// auditIndexDir returns the folder of the audit index, or "" in a process that stores nothing.
func (s *Server) auditIndexDir() string {
	if s.Only != nil || s.DataDir == "" {
		return ""
	}
	return filepath.Join(s.DataDir, "audit-index")
}

// auditMasks masks with any revision of the policy. Until one is live, that which the process starts with stands in.
func (s *Server) auditMasks(first *policy.Policy) audit.Masks {
	return func(ctx context.Context, revision string) (audit.Mask, error) {
		if revision == "" || revision == first.Revision {
			return maskWith(first.Scanner), nil
		}
		governing, err := s.policies.Get(ctx, revision)
		if err != nil {
			return nil, err
		}
		return maskWith(governing.Scanner), nil
	}
}

// maskWith keeps secrets and account numbers out of the audit log. Addresses stay,
// since they are how people and hosts are named there.
func maskWith(scanner *scan.Scanner) audit.Mask {
	options := scan.Options{Decide: func(finding scan.Finding) (scan.Action, error) {
		if slices.Contains([]string{scan.Email, scan.Phone, scan.IPAddress}, finding.Category) {
			return scan.Allow, nil
		}
		return scan.Redact, nil
	}}
	return func(text string) string {
		if text == "" {
			return ""
		}
		step, err := scanner.Scan([]byte(text), options)
		if err != nil {
			return "[withheld]"
		}
		return strings.ToValidUTF8(string(step.Out), "\uFFFD")
	}
}

func (s *Server) languages(ctx context.Context, template string) ([]sandboxes.Language, error) {
	languages := s.Config.Dispatch.Languages(template)
	if _, image := s.Config.Dispatch.Docker.Images[template]; template == "" || template == "host" || image {
		return append(languages, sandboxes.BuiltinLanguages()...), nil
	}
	// One name may stand for a provider's image and for a stored template.
	manifest, err := s.templates.Get(ctx, template)
	if err != nil && languages != nil {
		return languages, nil
	} else if err != nil {
		return nil, err
	}
	for _, name := range manifest.Runs {
		if language, ok := manifest.Template().Language(name); ok {
			languages = append(languages, language)
		}
	}
	return languages, nil
}
