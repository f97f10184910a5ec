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
	"github.com/sluice-run/sluice/internal/scan/mask"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

const (
	// batch is the most that one request adds. With what is held back, and with
	// every span grown into a marker, the reply still fits NATS's default message size.
	batch = 128 << 10
	// surveyBatch is less, since the reply lists every finding.
	surveyBatch = 32 << 10
)

// A use says how a stream is scanned.
type use struct {
	// whole text is all at hand. Any other is released as soon as that is safe.
	whole bool
	yaml  mask.YAML
	// survey says that only the findings and edits are wanted.
	survey bool
	// transcript says that the text is live input, which is recorded and leaves nothing.
	transcript bool
}

var (
	asOutput  = use{yaml: mask.YAMLAfterFirstLine}
	asEvents  = use{yaml: mask.NoYAML}
	asMessage = use{whole: true, yaml: mask.NoYAML}
	asFile    = use{whole: true}
	asSurvey  = use{whole: true, survey: true}

	asTranscript = use{yaml: mask.NoYAML, transcript: true}
)

// An ending says whether bytes are the last of their stream.
type ending int

const (
	open ending = iota
	ended
	// stopped means that the program was killed, perhaps in the middle of a secret.
	stopped
)

func endedIf(last bool) ending {
	if last {
		return ended
	}
	return open
}

// A stream is one sequence of bytes on its way through the DLP stage.
type stream struct {
	client             *Client
	destination, place string
	use                use
	// masker writes to pending, which holds what the stage has not consumed. A terminal has a masker of its own.
	masker   *known.Writer
	terminal *terminal
	pending  bytes.Buffer
	cursor   []byte
	// reported counts the known secrets that policy has been told of, by fingerprint.
	reported map[string]int
	found    []*sluicev1.Detection
	// event is where released bytes are published, or nil.
	event *innerv1.EventPosition

	// A stream of a session has a place, which its final step leaves for the next turn.
	at      *innerv1.StreamPlace
	afresh  *innerv1.ScanPlace
	touched bool

	// A surveyed stream keeps the masker's edits, and the stage's edits and findings in the masker's output.
	knownEdits, edits []scan.Edit
	findings          []scan.Finding
}

func (c *Client) newStream(destination, place string, use use) *stream {
	s := &stream{client: c, destination: destination, place: place, use: use, reported: map[string]int{}}
	options := known.Options{Whole: use.whole, YAML: use.yaml}
	if use.survey {
		options.Edited = func(edit scan.Edit) { s.knownEdits = append(s.knownEdits, edit) }
	}
	s.masker = c.Known.NewWriterWith(&s.pending, options)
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
func (s *stream) mask(raw []byte, end ending) error {
	if _, err := s.masker.Write(raw); err != nil || end == open {
		return err
	}
	finish := s.masker.Flush
	if end == stopped {
		finish = s.masker.Stop
	} else if s.at == nil {
		return s.masker.Close()
	}
	cursor, held, err := finish()
	if s.at != nil {
		s.at.Known = &innerv1.ScanPlace{Cursor: cursor, Pending: held}
	}
	return err
}

// step adds raw bytes and returns what that releases. After an error, those
// bytes are still good, and the stream is over.
func (s *stream) step(ctx context.Context, raw []byte, end ending) ([]byte, error) {
	if s.at != nil {
		if len(raw) > 0 {
			s.touched, s.at.MidLine = true, raw[len(raw)-1] != '\n'
		} else if !s.touched {
			return nil, nil
		}
		defer func() { s.at.Scanned = &innerv1.ScanPlace{Cursor: s.cursor, Pending: s.pending.Bytes()} }()
	}
	var hints *innerv1.TerminalHints
	var err error
	if s.terminal != nil {
		hints, err = s.maskScreen(raw, end)
	} else {
		err = s.mask(raw, end)
	}
	if err != nil {
		return nil, err
	}
	found := s.newlyMasked()
	// The end of a turn is sent even with nothing pending, so that the next can start a document of its own.
	endsTurn := s.at != nil && end != open
	if s.pending.Len()+len(s.afresh.GetPending())+len(found) == 0 && !endsTurn {
		return nil, nil
	}
	response, err := s.client.ask(ctx, &innerv1.ScanRequest{
		Destination: s.destination, Place: s.place, Cursor: s.cursor, Data: s.pending.Bytes(), Found: found, Event: s.event,
		Final: end != open, Stopped: end == stopped, Lasting: s.at != nil, Afresh: s.afresh,
		Whole: s.use.whole, Yaml: int32(s.use.yaml), Survey: s.use.survey, Transcript: s.use.transcript, Terminal: hints,
	})
	if err != nil {
		return nil, err
	}
	s.pending.Next(int(response.Consumed))
	s.cursor, s.event, s.afresh = response.Cursor, response.Event, response.Afresh
	s.note(response)
	switch {
	case response.Blocked:
		err = ErrBlocked
	case len(s.findings)+len(s.knownEdits) > maxFindings:
		err = ErrTooManyFindings
	}
	return response.Released, err
}

func (s *stream) note(response *innerv1.ScanResponse) {
	for _, detection := range response.Detections {
		s.found = detections.Add(s.found, detection)
	}
	for _, e := range response.Edits {
		s.edits = append(s.edits, scan.Edit{From: e.From, To: e.To, Text: e.Text})
	}
	for _, f := range response.Findings {
		s.findings = append(s.findings, scan.Finding{
			Class: f.Class, Category: f.Category, Offset: f.Offset, Length: f.Length,
			Fingerprint: f.Fingerprint, Confidence: scan.Confidence(f.Confidence), Action: scan.Action(f.Action),
		})
	}
}

func (s *stream) newlyMasked() (found []*sluicev1.Detection) {
	all := s.masker.Masked()
	if s.terminal != nil {
		all = s.terminal.masker.Masked()
	}
	for _, masked := range all {
		if more := masked.Count - s.reported[masked.Fingerprint]; more > 0 {
			s.reported[masked.Fingerprint] = masked.Count
			detection := detections.Of(scan.Finding{
				Class: masked.Class, Category: scan.Secret, Fingerprint: masked.Fingerprint, Confidence: scan.High,
			})
			detection.Count = int32(more)
			found = append(found, detection)
		}
	}
	return found
}

// copy passes all of src through the stream to dst.
func (s *stream) copy(ctx context.Context, dst io.Writer, src io.Reader) error {
	size := int64(batch)
	if s.use.survey {
		size = surveyBatch
	}
	var raw bytes.Buffer
	for last := false; !last; raw.Reset() {
		n, err := raw.ReadFrom(io.LimitReader(src, size))
		if err != nil {
			return err
		}
		last = n < size
		released, err := s.step(ctx, raw.Bytes(), endedIf(last))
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
	if err := c.Copy(ctx, destination, &released, strings.NewReader(text)); err != nil {
		return "[withheld]"
	}
	// It is cut after scanning, since half a secret would not be recognised.
	safe := released.String()
	if len(safe) > longest {
		safe = safe[:longest] + "…"
	}
	return strings.ToValidUTF8(safe, "\uFFFD")
}
