package release

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sort"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/scan"
	"github.com/sluice-run/sluice/internal/scan/detections"
	"github.com/sluice-run/sluice/internal/scan/marker"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// maxFindings bounds the memory of one survey.
const maxFindings = 1 << 20

// ErrTooManyFindings means that a file has more findings than a survey holds.
var ErrTooManyFindings = errors.New("it has more than a million findings")

// A Survey says where the findings in a file are, and what policy would do with each.
type Survey struct {
	// Findings are in order of offset.
	Findings []scan.Finding
	// Edits turn the file into its masked form. What policy would block is masked too.
	Edits []scan.Edit

	client             *Client
	destination, place string
}

// Survey scans a text file of which only a part will leave, or none. It counts
// nothing and stops nothing: [Survey.Report] does that. The sandbox may have chosen path.
func (c *Client) Survey(ctx context.Context, destination, path string, text []byte) (*Survey, error) {
	survey, err := c.survey(ctx, destination, destination, text)
	if err != nil || len(survey.Findings) == 0 {
		return survey, err
	}
	// Policy may go by the path. That has to be scanned itself, which only now is worth a request.
	return c.survey(ctx, destination, c.Text(ctx, path), text)
}

func (c *Client) survey(ctx context.Context, destination, place string, text []byte) (*Survey, error) {
	s := c.newStream(destination, place, asSurvey)
	if err := c.Metered(ctx, func(ctx context.Context) error { return s.copy(ctx, io.Discard, bytes.NewReader(text)) }); err != nil {
		return nil, err
	}
	// The DLP stage saw the text with the worker's own secrets masked, so its offsets differ.
	first := newLayer(s.knownEdits)
	survey := &Survey{client: c, destination: destination, place: place, Edits: first.then(text, s.edits)}
	for _, f := range s.findings {
		from, to := first.inputRange(f.Offset, f.Offset+f.Length)
		f.Offset, f.Length = from, to-from
		survey.Findings = append(survey.Findings, f)
	}
	for _, edit := range s.knownEdits {
		for _, m := range marker.Find([]byte(edit.Text)) {
			f := scan.Finding{Class: m.Class, Category: scan.Secret, Confidence: scan.High, Action: scan.Redact}
			f.Offset, f.Length = edit.From, edit.To-edit.From
			if i := slices.IndexFunc(s.found, func(d *sluicev1.Detection) bool { return d.Class == m.Class }); i >= 0 {
				f.Action, f.Fingerprint = scan.Action(s.found[i].Action), s.found[i].Fingerprints[0]
			}
			survey.Findings = append(survey.Findings, f)
		}
	}
	slices.SortStableFunc(survey.Findings, func(a, b scan.Finding) int { return cmp.Compare(a.Offset, b.Offset) })
	return survey, nil
}

// Sift reports which of some small texts have a finding or a marker, in one request.
func (c *Client) Sift(ctx context.Context, texts [][]byte) (hasFindings []bool, err error) {
	err = c.Metered(ctx, func(ctx context.Context) error {
		request := new(innerv1.ScanRequest)
		for _, text := range texts {
			masked, _ := c.Known.Mask(text) // A secret of the worker's leaves a marker, which is found.
			request.Sift = append(request.Sift, masked)
		}
		response, err := c.ask(ctx, request)
		hasFindings = response.GetHasFindings()
		return err
	})
	return hasFindings, err
}

// Report counts some of the survey's findings in the result, and stops the run if policy blocks one.
func (s *Survey) Report(findings []scan.Finding) {
	c := s.client
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, f := range findings {
		found := detections.Of(f)
		found.Destination, found.Place = s.destination, s.place
		c.found = detections.Add(c.found, found)
		if f.Action == scan.Block {
			c.halt(ErrBlocked)
		}
	}
}

// Masks reports whether every byte of a range of the file is masked.
func (s *Survey) Masks(from, to int64) bool {
	i := sort.Search(len(s.Edits), func(i int) bool { return s.Edits[i].To > from })
	for ; from < to && i < len(s.Edits) && s.Edits[i].From <= from; i++ {
		from = s.Edits[i].To
	}
	return from >= to
}

// A layer is one pass of masking over a text.
type layer struct {
	edits []scan.Edit
	// out holds the same edits by where their texts are in the output.
	out []scan.Edit
}

func newLayer(edits []scan.Edit) layer {
	l, shift := layer{edits: edits}, int64(0)
	for _, e := range edits {
		l.out = append(l.out, scan.Edit{From: e.From + shift, To: e.From + shift + int64(len(e.Text))})
		shift += int64(len(e.Text)) - (e.To - e.From)
	}
	return l
}

// inputRange returns the range of the input that a range of the output comes from.
func (l layer) inputRange(from, to int64) (int64, int64) {
	input := func(offset int64, inside func(scan.Edit) int64) int64 {
		i := sort.Search(len(l.out), func(i int) bool { return l.out[i].To > offset })
		switch {
		case i < len(l.out) && l.out[i].From < offset:
			return inside(l.edits[i])
		case i == 0:
			return offset
		}
		return l.edits[i-1].To + offset - l.out[i-1].To
	}
	return input(from, func(e scan.Edit) int64 { return e.From }), input(to, func(e scan.Edit) int64 { return e.To })
}

// then returns the edits that do to text what the layer and then a second pass do.
func (l layer) then(text []byte, second []scan.Edit) (all []scan.Edit) {
	if len(l.edits) == 0 {
		return second
	}
	between := apply(text, l.edits, 0)
	// Edits of the two passes that overlap become one.
	changed := slices.Concat(l.out, second)
	slices.SortStableFunc(changed, func(a, b scan.Edit) int { return cmp.Or(cmp.Compare(a.From, b.From), cmp.Compare(a.To, b.To)) })
	for i := 0; i < len(changed); {
		from, to := changed[i].From, changed[i].To
		for i++; i < len(changed) && (changed[i].From < to || changed[i].To == to); i++ {
			to = max(to, changed[i].To)
		}
		count := 0
		for count < len(second) && second[count].To <= to {
			count++
		}
		edit := scan.Edit{Text: string(apply(between[from:to], second[:count], from))}
		edit.From, edit.To = l.inputRange(from, to)
		all, second = append(all, edit), second[count:]
	}
	return all
}

// apply edits a text that starts at an offset.
func apply(text []byte, edits []scan.Edit, offset int64) (out []byte) {
	done := int64(0)
	for _, e := range edits {
		out = append(append(out, text[done:e.From-offset]...), e.Text...)
		done = e.To - offset
	}
	return append(out, text[done:]...)
}
