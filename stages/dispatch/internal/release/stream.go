package release

import (
	"bytes"
	"context"
	"io"
	"strings"

	"github.com/sluice-run/sluice/internal/detections"
	"github.com/sluice-run/sluice/internal/scan"
	"github.com/sluice-run/sluice/internal/scan/known"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// batch is the most that one request adds. With what is held back, and with
// every span grown into a marker, the reply still fits NATS's default message size.
const batch = 128 << 10

// A stream is one sequence of bytes on its way through the DLP stage.
type stream struct {
	gate               *Gate
	destination, place string
	// masker writes to pending, which holds what the stage has not consumed.
	masker  *known.Writer
	pending bytes.Buffer
	cursor  []byte
	// reported counts the known secrets that policy has been told of, by fingerprint.
	reported map[string]int
	found    []*sluicev1.Detection
	// event is where released bytes are published, or nil.
	event *sluicev1.EventPosition
}

func (g *Gate) newStream(destination, place string) *stream {
	s := &stream{gate: g, destination: destination, place: place, reported: map[string]int{}}
	s.masker = g.Known.NewWriter(&s.pending)
	return s
}

// step adds raw bytes and returns what that releases. After an error, those
// bytes are still good, and the stream is over.
func (s *stream) step(ctx context.Context, raw []byte, final bool) ([]byte, error) {
	_, err := s.masker.Write(raw)
	if err == nil && final {
		err = s.masker.Close()
	}
	found := s.newlyMasked()
	if err != nil || (s.pending.Len() == 0 && len(found) == 0) {
		return nil, err
	}
	response, err := s.gate.ask(ctx, s.place, &sluicev1.ScanRequest{
		Destination: s.destination, Cursor: s.cursor, Data: s.pending.Bytes(), Final: final, Found: found, Event: s.event,
	})
	if err != nil {
		return nil, err
	}
	s.pending.Next(int(response.Consumed))
	s.cursor, s.event = response.Cursor, response.Event
	s.note(response.Detections)
	if response.Blocked {
		err = ErrBlocked
	}
	return response.Released, err
}

// holdsBack ends a stream, and reports whether any of its bytes were never released.
func (s *stream) holdsBack() bool {
	_ = s.masker.Close() // It writes to a buffer.
	return s.pending.Len() > 0
}

func (s *stream) note(found []*sluicev1.Detection) {
	for _, detection := range found {
		s.found = detections.Add(s.found, detection)
	}
}

func (s *stream) newlyMasked() (found []*sluicev1.Detection) {
	for _, masked := range s.masker.Masked() {
		if more := masked.Count - s.reported[masked.Fingerprint]; more > 0 {
			s.reported[masked.Fingerprint] = masked.Count
			found = append(found, &sluicev1.Detection{Class: masked.Class, Category: scan.Secret, Count: int32(more), Fingerprints: []string{masked.Fingerprint}})
		}
	}
	return found
}

// copy passes all of src through the stream to dst.
func (s *stream) copy(ctx context.Context, dst io.Writer, src io.Reader) error {
	var raw bytes.Buffer
	for final := false; !final; raw.Reset() {
		n, err := raw.ReadFrom(io.LimitReader(src, batch))
		if err != nil {
			return err
		}
		final = n < batch
		released, err := s.step(ctx, raw.Bytes(), final)
		if err != nil {
			return err
		}
		if _, err := dst.Write(released); err != nil {
			return err
		}
	}
	return nil
}

// Text returns a string that a sandbox chose, masked and as valid UTF-8. If it
// cannot be released, it returns a stand-in.
func (g *Gate) Text(ctx context.Context, text string) string {
	const longest = 2000
	var released strings.Builder
	if err := g.newStream("metadata", "metadata").copy(ctx, &released, strings.NewReader(text)); err != nil {
		return "[withheld]"
	}
	// It is cut after scanning, since half a secret would not be recognised.
	safe := released.String()
	if len(safe) > longest {
		safe = safe[:longest] + "…"
	}
	return strings.ToValidUTF8(safe, "\uFFFD")
}
