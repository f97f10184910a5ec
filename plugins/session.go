package plugins

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sluice-run/sluice/plugins/internal/guest"
)

// maxCachedReply bounds the verdict cache's memory, with Config.Verdicts.
const maxCachedReply = 32 << 10

// A session is one plugin's part in one job: its instance and its CPU time.
type session struct {
	Use
	host     *Host
	tenant   string
	settings []byte

	instance *guest.Instance
	spent    time.Duration
	used     bool
	version  string
}

// An answer has a reply, a cause, or both when the reply is an error.
type answer struct {
	reply *reply
	cause *Cause
	log   string
}

func newSession(h *Host, tenant string, use Use) (*session, error) {
	if use.Plugin == nil {
		return nil, errors.New("an analyzer of the job has no plugin")
	}
	s := &session{Use: use, host: h, tenant: tenant, settings: []byte("{}")}
	if len(use.Settings) > 0 {
		var err error
		if s.settings, err = json.Marshal(use.Settings); err != nil {
			return nil, fmt.Errorf("the settings of %s: %w", use.Plugin.Name(), err)
		}
	}
	return s, nil
}

func (s *session) close() {
	if s.instance != nil {
		s.Plugin.retire(s.instance)
		s.instance = nil
	}
}

func (s *session) ask(ctx context.Context, file File, found *facts) answer {
	s.used = true
	name := s.Plugin.Name()
	r, log, err := s.verdict(ctx, s.input(file, found))
	switch {
	case err != nil:
		s.close() // its state is unknown, so the next file gets a new instance
		cause := &Cause{Kind: PluginFailed, Analyzer: name,
			Message: printable(fmt.Sprintf("the analyzer %s %v", name, err), maxMessage)}
		if failure, ok := errors.AsType[*guest.Failure](err); ok {
			for frame := range strings.Lines(failure.Stack) {
				cause.Stack += strings.TrimSpace(printable(frame, maxName)) + "\n"
			}
		}
		return answer{cause: cause, log: log}
	case r.Error != nil:
		return answer{r, &Cause{Kind: Unparsable, Analyzer: name, Message: r.Error.Message,
			Line: max(r.Error.Line, 0), Column: max(r.Error.Column, 0)}, log}
	}
	return answer{reply: r, log: log}
}

func (s *session) input(file File, found *facts) guest.Input {
	// Strings, numbers and booleans always marshal.
	header, _ := json.Marshal(struct {
		Path     string `json:"path"`
		Language string `json:"language"`
		Entry    bool   `json:"entry"`
	}{file.Path, file.Language, file.Entry})
	facts := []byte(`{"imports":[],"calls":[]}`)
	if s.Plugin.scope.NeedsFacts {
		facts, _ = json.Marshal(found)
	}
	return guest.Input{header, file.Content, s.settings, facts}
}

// verdict returns the plugin's reply, from the cache if it can. Failures are
// never cached: they may come from load rather than from the file.
func (s *session) verdict(ctx context.Context, input guest.Input) (r *reply, log string, err error) {
	description, err := s.Plugin.Describe(ctx)
	if err != nil {
		return nil, "", fmt.Errorf("could not be loaded: %w", err)
	}
	s.version = description.Version

	// Cached answers take time too, or inner programs could multiply without end.
	if s.spent >= s.host.config.Timeout {
		return nil, "", timeoutError(s.host.config.Timeout)
	}
	ctx, stop := s.host.limit(ctx, s.spent)
	defer func() { s.spent += stop() }()
	var key verdictKey
	if s.host.verdicts != nil {
		key = s.key(input)
		if r, ok := s.host.verdicts.Get(key); ok {
			return r, "", nil
		}
	}

	if s.instance == nil {
		if s.instance, err = s.Plugin.take(ctx); err != nil {
			return nil, "", err
		}
	}
	data, err := s.instance.Call(ctx, guest.Analyze, input)
	log = s.instance.TakeLog()
	if err != nil {
		return nil, log, err
	}
	if r, err = parseReply(data, description.Rules); err != nil {
		return nil, log, fmt.Errorf("gave a reply that makes no sense: %w", err)
	}
	if s.host.verdicts != nil && len(data) <= maxCachedReply {
		s.host.verdicts.Add(key, r)
	}
	return r, log, nil
}

// A verdictKey covers the tenant, the module and all that the module can read.
type verdictKey [sha256.Size]byte

func (s *session) key(input guest.Input) verdictKey {
	hash := sha256.New()
	for _, part := range append(input[:], []byte(s.tenant), []byte(s.Plugin.Digest())) {
		hash.Write(binary.BigEndian.AppendUint64(nil, uint64(len(part))))
		hash.Write(part)
	}
	return verdictKey(hash.Sum(nil))
}
