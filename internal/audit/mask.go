package audit

import (
	"context"
	"strings"
	"time"

	"github.com/sluice-run/sluice/internal/store"
)

// A Mask removes secrets from text that a caller or a policy wrote.
type Mask func(string) string

// cut masks text and then shortens it. In the other order, half a secret would not be recognised.
func (m Mask) cut(text string, most int) string {
	text = m(text)
	if len(text) > most {
		return strings.ToValidUTF8(text[:most], "") + "…"
	}
	return text
}

func (m Mask) short(text string) string { return m.cut(text, 256) }
func (m Mask) long(text string) string  { return m.cut(text, 2000) }

func (m Mask) values(entries map[string]string) map[string]string {
	masked := make(map[string]string, len(entries))
	for key, value := range entries {
		masked[m.short(key)] = m.long(value)
	}
	return masked
}

// Masks returns the mask of a policy's revision. The empty revision stands for the time before any was live.
type Masks func(ctx context.Context, revision string) (Mask, error)

// A masker finds the masks for one page's records.
type masker struct {
	*Ledger
	history store.History
	loaded  map[string]Mask
}

func (l *Ledger) newMasker() *masker {
	return &masker{l, l.store.Registry.History(store.KindPolicy, store.PolicyLive), map[string]Mask{}}
}

// of returns the mask of the revision that governs an execution. Until admission has fixed that, it may be any
// revision that has been live since the fact was stored, so all of them mask. They also mask what belongs to no
// execution.
func (m *masker) of(ctx context.Context, governing string, stored time.Time) (Mask, error) {
	if governing != "" || len(m.history) == 0 {
		return m.load(ctx, governing)
	}
	var masks []Mask
	for _, revision := range m.history {
		mask, err := m.load(ctx, revision.Digest)
		if err != nil {
			return nil, err
		}
		masks = append(masks, mask)
		if revision.Time.Before(stored) {
			break
		}
	}
	return func(text string) string {
		for _, mask := range masks {
			text = mask(text)
		}
		return text
	}, nil
}

func (m *masker) load(ctx context.Context, revision string) (Mask, error) {
	if mask := m.loaded[revision]; mask != nil {
		return mask, nil
	}
	mask, err := m.masks(ctx, revision)
	if err != nil {
		if _, err := m.pages.State(ctx); err != nil { // NATS is away, and the record waits for it.
			return nil, err
		}
		mask, err = m.masks(ctx, revision)
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if err != nil { // One revision must not stop the log for good.
		m.log.Error("cannot load a policy, so the text of its audit records is withheld", "revision", revision, "error", err)
		mask = withhold
	}
	m.loaded[revision] = mask.remembering()
	return m.loaded[revision], nil
}

func withhold(text string) string {
	if text == "" {
		return ""
	}
	return "[withheld]"
}

// remembering scans each text once. Every record of an execution repeats its labels.
func (m Mask) remembering() Mask {
	masked := map[string]string{}
	return func(text string) string {
		if _, ok := masked[text]; !ok {
			masked[text] = m(text)
		}
		return masked[text]
	}
}
