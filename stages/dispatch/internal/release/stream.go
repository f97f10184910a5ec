package release

import (
	"bytes"
	"context"
	"io"
	"strings"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/scan"
	"github.com/sluice-run/sluice/internal/scan/detections"
	"github.com/sluice-run/sluice/internal/scan/known"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// batch is the most that one request adds. With what is held back, and with
// every span grown into a marker, the reply still fits NATS's default message size.
const batch = 128 << 10

// A stream is one sequence of bytes on its way through the DLP stage.
type stream struct {
	client             *Client
	destination, place string
	// masker writes to pending, which holds what the stage has not consumed.
	masker  *known.Writer
	pending bytes.Buffer
	cursor  []byte
	// reported counts the known secrets that policy has been told of, by fingerprint.
	reported map[string]int
	found    []*sluicev1.Detection
	// event is where released bytes are published, or nil.
	event *innerv1.EventPosition

	// A stream of a session has a place, which its final step leaves for the next turn.
	at      *innerv1.StreamPlace
	afresh  *innerv1.ScanPlace
	touched bool
}

func (c *Client) newStream(destination, place string) *stream {
	s := &stream{client: c, destination: destination, place: place, reported: map[string]int{}}
	s.masker = c.Known.NewWriter(&s.pending)
	return s
}

// resume carries a session's stream on from the turn before.
func (s *stream) resume(at *innerv1.StreamPlace) {
	s.at, s.cursor = at, at.Scanned.GetCursor()
	s.pending.Write(at.Scanned.GetPending())
	s.masker.Continue(at.Known.GetCursor(), at.Known.GetPending())
	if at.MidLine {
		s.afresh = new(innerv1.ScanPlace)
	}
}

// mask passes raw bytes through the masker, and ends that if they are the last.
func (s *stream) mask(raw []byte, final bool) error {
	_, err := s.masker.Write(raw)
	switch {
	case err != nil || !final:
	case s.at == nil:
		err = s.masker.Close()
	default:
		s.at.Known = new(innerv1.ScanPlace)
		s.at.Known.Cursor, s.at.Known.Pending, err = s.masker.Flush()
	}
	return err
}

// step adds raw bytes and returns what that releases. After an error, those
// bytes are still good, and the stream is over.
func (s *stream) step(ctx context.Context, raw []byte, final bool) ([]byte, error) {
	if s.at != nil {
		if len(raw) > 0 {
			s.touched, s.at.MidLine = true, raw[len(raw)-1] != '\n'
		} else if !s.touched {
			return nil, nil
		}
		defer func() { s.at.Scanned = &innerv1.ScanPlace{Cursor: s.cursor, Pending: s.pending.Bytes()} }()
	}
	err := s.mask(raw, final)
	found := s.newlyMasked()
	if err != nil || (s.pending.Len()+len(s.afresh.GetPending()) == 0 && len(found) == 0) {
		return nil, err
	}
	response, err := s.client.ask(ctx, s.place, &innerv1.ScanRequest{
		Destination: s.destination, Cursor: s.cursor, Data: s.pending.Bytes(), Final: final, Found: found, Event: s.event,
		Lasting: s.at != nil, Afresh: s.afresh,
	})
	if err != nil {
		return nil, err
	}
	s.pending.Next(int(response.Consumed))
	s.cursor, s.event, s.afresh = response.Cursor, response.Event, response.Afresh
	s.note(response.Detections)
	if response.Blocked {
		err = ErrBlocked
	}
	return response.Released, err
}

// drop ends a stream that was cut off, and reports whether any of its bytes were never released.
func (s *stream) drop(ctx context.Context) (bool, error) {
	if s.at == nil {
		_ = s.masker.Close() // It writes to a buffer.
		return s.pending.Len() > 0, nil
	}
	// They are scanned all the same, in case the next turn brings the rest of a secret.
	s.event = nil
	unseen, err := s.step(ctx, nil, true)
	return len(unseen) > 0, err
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
func (c *Client) Text(ctx context.Context, text string) string {
	return c.TextTo(ctx, "metadata", text, 2000)
}

// TextTo is [Client.Text] for another destination and length.
func (c *Client) TextTo(ctx context.Context, destination, text string, longest int) string {
	var released strings.Builder
	if err := c.newStream(destination, destination).copy(ctx, &released, strings.NewReader(text)); err != nil {
		return "[withheld]"
	}
	// It is cut after scanning, since half a secret would not be recognised.
	safe := released.String()
	if len(safe) > longest {
		safe = safe[:longest] + "…"
	}
	return strings.ToValidUTF8(safe, "\uFFFD")
}
