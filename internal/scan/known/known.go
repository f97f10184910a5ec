// Package known masks, by value, the secrets that Sluice itself holds. It runs
// where the secrets are, so that they never travel to the DLP stage. It imports
// scan and the packages below that.
package known

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/sluice-run/sluice/internal/scan"
	"github.com/sluice-run/sluice/internal/scan/mask"
	"github.com/sluice-run/sluice/internal/scan/rules"
)

// The sizes of a value. A shorter one would mask ordinary text.
const (
	MinLen = 4
	MaxLen = 64 << 10
)

// Masked says how often one value was masked.
type Masked struct {
	Class       string `json:"class"`
	Fingerprint string `json:"fingerprint"`
	Count       int    `json:"count"`
}

// Set is some secret values. It is safe for concurrent use.
type Set struct {
	key []byte

	mu      sync.Mutex
	values  map[string]bool
	rules   []*rules.Rule
	scanner *scan.Scanner // nil while there are no values
}

// NewSet returns an empty set, whose fingerprints are made with key.
func NewSet(key []byte) *Set { return &Set{key: key} }

// Add makes every writer of the set mask value from its next write on. Space
// around the value is not part of it.
func (s *Set) Add(class, value string) error {
	if !rules.IsClass(class) {
		return fmt.Errorf(`the class %q of a secret must be 1 to 64 lower-case letters, digits, ".", "_" or "-"`, class)
	}
	trimmed := bytes.TrimSpace([]byte(value))
	if len(trimmed) < MinLen || len(trimmed) > MaxLen {
		return fmt.Errorf("a %s must be %d to %d bytes long to be masked", class, MinLen, MaxLen)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.values[string(trimmed)] {
		return nil
	}
	if s.values == nil {
		s.values = map[string]bool{}
	}
	s.values[string(trimmed)] = true
	s.rules = slices.Clip(s.rules)
	for _, program := range spellings(trimmed) {
		s.rules = append(s.rules, &rules.Rule{Class: class, Category: rules.Secret, Program: program, Value: trimmed})
	}
	s.scanner = scan.ForRules(s.rules)
	return nil
}

// noValues only follows the stream's structure, for the sake of a value that is added later.
var noValues = scan.ForRules(nil)

func (s *Set) current() *scan.Scanner {
	s.mu.Lock()
	defer s.mu.Unlock()
	return cmp.Or(s.scanner, noValues)
}

// Mask returns a whole text with the set's values masked.
func (s *Set) Mask(text []byte) ([]byte, []Masked) {
	var out bytes.Buffer
	w := s.NewWriterWith(&out, Options{Whole: true, YAML: mask.NoYAML})
	// With no policy to ask and a buffer to write to, neither call can fail.
	_, _ = w.Write(text)
	_ = w.Close()
	return out.Bytes(), w.Masked()
}

// Writer masks a stream. What it passes on is the same however the stream is
// cut. It is not safe for concurrent use.
type Writer struct {
	set    *Set
	inner  *scan.Writer
	masked []Masked
}

// Options are those of [scan.Options] that apply where no policy is asked.
type Options struct {
	Whole  bool
	YAML   mask.YAML
	Edited func(scan.Edit)
}

// NewWriter returns a writer that masks the set's values in a live stream, on their way to dst.
func (s *Set) NewWriter(dst io.Writer) *Writer { return s.NewWriterWith(dst, Options{}) }

// NewWriterWith is [Set.NewWriter] with options.
func (s *Set) NewWriterWith(dst io.Writer, o Options) *Writer {
	w := &Writer{set: s}
	w.inner = s.current().NewWriter(dst, scan.Options{Key: s.key, Whole: o.Whole, YAML: o.YAML, Edited: o.Edited}, w.count)
	return w
}

// updated returns the inner writer, set to the values that the set has now.
func (w *Writer) updated() *scan.Writer {
	w.inner.Use(w.set.current())
	return w.inner
}

// Write passes on all of p but the bytes that could still be part of a value.
func (w *Writer) Write(p []byte) (int, error) { return w.updated().Write(p) }

// Flush is Close for a stream that another writer will continue. See [scan.Writer.Flush].
func (w *Writer) Flush() (cursor, held []byte, err error) { return w.updated().Flush() }

// Stop is Flush for a stream whose program was killed: it also masks the start
// of a value at the very end. See [scan.Writer.Stop].
func (w *Writer) Stop() (cursor, held []byte, err error) { return w.updated().Stop() }

// Continue makes a new writer carry on from where another was flushed or stopped.
func (w *Writer) Continue(cursor, held []byte) { w.inner.Continue(cursor, held) }

// Close ends the stream and passes on the rest. It does not close dst.
func (w *Writer) Close() error { return w.updated().Close() }

// Masked returns what has been masked so far, in the order first seen.
func (w *Writer) Masked() []Masked { return slices.Clone(w.masked) }

func (w *Writer) count(f scan.Finding) {
	i := slices.IndexFunc(w.masked, func(m Masked) bool { return m.Fingerprint == f.Fingerprint })
	if i < 0 {
		i, w.masked = len(w.masked), append(w.masked, Masked{Class: f.Class, Fingerprint: f.Fingerprint})
	}
	w.masked[i].Count++
}
