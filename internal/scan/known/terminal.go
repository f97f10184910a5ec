package known

import (
	"slices"

	"github.com/sluice-run/sluice/internal/scan"
)

// A Screen masks a terminal's output. It is not safe for concurrent use.
type Screen struct {
	counts          Writer
	cursor, pending []byte
}

// NewScreen returns a masker of the set's values in a terminal's output.
func (s *Set) NewScreen() *Screen { return &Screen{counts: Writer{set: s}} }

// Step adds raw output, and returns what that lets out. See [scan.Scanner.StepTerminal].
func (s *Screen) Step(raw []byte, t scan.Terminal) ([]byte, error) {
	set := s.counts.set
	s.pending = append(s.pending, raw...)
	step, err := set.current().StepTerminal(s.cursor, s.pending, t, scan.Options{Key: set.key})
	if err != nil {
		return nil, err
	}
	s.cursor, s.pending = step.Cursor, slices.Delete(s.pending, 0, step.Consumed)
	for _, finding := range step.Findings {
		s.counts.count(finding)
	}
	return step.Out, nil
}

// Holding reports whether any output is held back.
func (s *Screen) Holding() bool { return len(s.pending) > 0 }

// Masked returns what has been masked so far, in the order first seen.
func (s *Screen) Masked() []Masked { return s.counts.Masked() }
