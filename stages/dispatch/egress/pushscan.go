package egress

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-run/sluice/internal/scan"
	"github.com/sluice-run/sluice/internal/scan/marker"
	"github.com/sluice-run/sluice/internal/scan/unpack"
	"github.com/sluice-run/sluice/stages/dispatch/egress/gitpack"
	"github.com/sluice-run/sluice/stages/dispatch/egress/gitpush"
)

const (
	// Small pieces are sifted together, since each scan is a round trip.
	batchPieces = 128
	batchBytes  = 128 << 10
	// maxReported bounds the places that a refusal or a warning lists.
	maxReported = 5
)

// A pushScanner passes the pieces of a push through DLP.
type pushScanner struct {
	session *Session
	batch   []gitpush.Piece
	size    int
	refused []string
	marked  []string
}

// errEnough ends a scan that has found as much as it will report.
var errEnough = errors.New("enough findings")

// scan inspects all that the push adds.
func (p *push) scan(ctx context.Context) error {
	s := &pushScanner{session: p.session}
	var tips []gitpack.ID
	var names []byte
	for _, u := range p.Updates {
		names = fmt.Appendln(names, u.Ref)
		if !u.New.IsZero() {
			tips = append(tips, u.New)
		}
	}
	visit := func(piece gitpush.Piece) error { return s.add(ctx, piece) }
	err := visit(gitpush.Piece{Place: "the name of a ref", Content: names})
	if err == nil && len(tips) > 0 {
		err = p.review.Additions(ctx, tips, visit)
	}
	if err == nil {
		err = s.flush(ctx)
	}
	if len(s.refused) > 0 {
		return refuse(RuleDLP, "%s. Take it out of every commit, by amending or rebasing, and push again", strings.Join(s.refused, "; "))
	}
	for _, place := range s.marked {
		p.Warnings = append(p.Warnings,
			printable("a redaction marker was newly written in "+place+"; check that masked output has not replaced real text"))
	}
	return err
}

func (s *pushScanner) add(ctx context.Context, piece gitpush.Piece) error {
	if !unpack.IsPlain(piece.Content) || piece.Binary || len(piece.Content) >= batchBytes {
		return s.inspect(ctx, piece)
	}
	piece.Content = bytes.Clone(piece.Content)
	s.batch = append(s.batch, piece)
	s.size += len(piece.Content)
	for _, older := range piece.Older {
		s.size += len(older)
	}
	if len(s.batch) < batchPieces && s.size < batchBytes {
		return nil
	}
	return s.flush(ctx)
}

// flush inspects the pieces of the batch that have something in them.
func (s *pushScanner) flush(ctx context.Context) error {
	batch := s.batch
	s.batch, s.size = nil, 0
	if len(batch) == 0 {
		return nil
	}
	var texts [][]byte
	for _, piece := range batch {
		texts = append(texts, piece.Content)
	}
	hasFindings, err := s.session.exec.Sift(ctx, texts)
	if err != nil || len(hasFindings) != len(batch) {
		return errScanner
	}
	for i, piece := range batch {
		if !hasFindings[i] && len(marker.Find(piece.Content)) == 0 {
			continue
		}
		if err := s.inspect(ctx, piece); err != nil {
			return err
		}
	}
	return nil
}

func (s *pushScanner) inspect(ctx context.Context, piece gitpush.Piece) (err error) {
	if piece.Path == "" || piece.Binary {
		err = s.session.inspectFile(ctx, ToGitPush, piece.Place, piece.Path, bytes.NewReader(piece.Content))
	} else {
		err = s.inspectText(ctx, piece)
	}
	if err == nil || errors.Is(err, errScanner) {
		return err
	}
	s.refused = append(s.refused, err.Error())
	if len(s.refused) == maxReported {
		return errEnough
	}
	return nil
}

// inspectText scans the whole of a text file, since a header or a name can be far
// from its value, and counts the findings that touch a new line.
func (s *pushScanner) inspectText(ctx context.Context, piece gitpush.Piece) error {
	all, report, err := s.session.exec.Locate(ctx, piece.Path, piece.Content)
	if err != nil {
		return errScanner
	}
	added := slices.DeleteFunc(slices.Clone(all), func(f scan.Finding) bool { return !piece.Adds(int(f.Offset), int(f.Offset+f.Length)) })
	if slices.ContainsFunc(added, func(f scan.Finding) bool { return f.Action != scan.Allow }) {
		if added, err = s.withoutOld(ctx, piece, all, added); err != nil {
			return errScanner
		}
	}
	report(added)
	var classes []string
	line := 0
	for _, f := range added {
		if f.Action == scan.Allow || slices.Contains(classes, f.Class) {
			continue
		}
		classes = append(classes, f.Class)
		if line == 0 {
			line = 1 + bytes.Count(piece.Content[:f.Offset], []byte("\n"))
		}
	}
	if len(classes) > 0 {
		return refuse(RuleDLP, "found %s in %s, on line %d", strings.Join(classes, ", "), piece.Place, line)
	}
	return s.checkMarkers(ctx, piece, all)
}

// withoutOld leaves out of added the values that an older version has at least as often, as after a line is edited around one.
func (s *pushScanner) withoutOld(ctx context.Context, piece gitpush.Piece, all, added []scan.Finding) ([]scan.Finding, error) {
	for _, older := range piece.Older {
		had, _, err := s.session.exec.Locate(ctx, piece.Path, older)
		if err != nil {
			return nil, err
		}
		gained := map[string]int{}
		for _, f := range all {
			gained[f.Fingerprint]++
		}
		for _, f := range had {
			gained[f.Fingerprint]--
		}
		added = slices.DeleteFunc(added, func(f scan.Finding) bool { return gained[f.Fingerprint] <= 0 })
	}
	return added, nil
}

// checkMarkers refuses a file in which masked output has been saved over real values.
func (s *pushScanner) checkMarkers(ctx context.Context, piece gitpush.Piece, found []scan.Finding) error {
	isOld := func(m marker.Marker) bool { return !piece.Adds(m.From, m.To) }
	added := slices.DeleteFunc(marker.Find(piece.Content), isOld)
	if len(added) == 0 {
		return nil
	}
	for _, older := range piece.Older {
		had, _, err := s.session.exec.Locate(ctx, piece.Path, older)
		if err != nil {
			return errScanner
		}
		gained := slices.DeleteFunc(marker.Added(older, piece.Content), isOld)
		if m, ok := marker.Replacing(gained, had, found); ok {
			return refuse(RuleDLP, "line %d of %s has a redaction marker in the place of a real value, which git can restore",
				m.Line, piece.Place)
		}
	}
	if len(s.marked) < maxReported {
		s.marked = append(s.marked, piece.Place)
	}
	return nil
}
