package egress

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/sluice-run/sluice/internal/scan/unpack"
	"github.com/sluice-run/sluice/stages/dispatch/egress/gitpack"
	"github.com/sluice-run/sluice/stages/dispatch/egress/gitpush"
)

const (
	// Small pieces are scanned together, since each scan is a round trip.
	batchPieces = 128
	batchBytes  = 1 << 20
	// maxReported bounds the places that a refusal or a warning lists.
	maxReported = 5

	redactionMark = "[REDACTED:"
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

// scan inspects all that the push adds, and notes any mask that was written
// back: the sign of a program that saved masked output over the real text.
func (p *push) scan(ctx context.Context) error {
	s := &pushScanner{session: p.session}
	var tips []gitpack.ID
	var names []byte
	for _, u := range p.Updates {
		if names = fmt.Appendln(names, u.Ref); !u.New.IsZero() {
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
		p.Warnings = append(p.Warnings, printable("a redaction marker was newly written in "+place+"; check that masked output has not replaced real text"))
	}
	return err
}

func (s *pushScanner) add(ctx context.Context, piece gitpush.Piece) error {
	if len(s.marked) < maxReported && bytes.Contains(piece.Content, []byte(redactionMark)) {
		s.marked = append(s.marked, piece.Place)
	}
	if piece.Binary || !unpack.IsPlain(piece.Content) || len(piece.Content) >= batchBytes {
		return s.inspect(ctx, piece)
	}
	piece.Content = bytes.Clone(piece.Content)
	s.batch, s.size = append(s.batch, piece), s.size+len(piece.Content)
	if len(s.batch) < batchPieces && s.size < batchBytes {
		return nil
	}
	return s.flush(ctx)
}

// flush scans the batch. If it is refused each piece is scanned again, to
// find the places and to drop what only arose from joining pieces.
func (s *pushScanner) flush(ctx context.Context) error {
	batch := s.batch
	s.batch, s.size = nil, 0
	if len(batch) <= 1 {
		return s.inspectEach(ctx, batch)
	}
	var all []byte
	for _, piece := range batch {
		all = append(append(all, piece.Content...), "\n\n"...)
	}
	verdict, err := s.session.exec.Inspect(ctx, ToGitPush, "the pushed commits", bytes.NewReader(all))
	if err != nil {
		return errScanner
	}
	if !verdict.Refused {
		return nil
	}
	err = s.inspectEach(ctx, batch)
	if verdict.Retract != nil && !errors.Is(err, errScanner) {
		verdict.Retract()
	}
	return err
}

func (s *pushScanner) inspectEach(ctx context.Context, pieces []gitpush.Piece) error {
	for _, piece := range pieces {
		if err := s.inspect(ctx, piece); err != nil {
			return err
		}
	}
	return nil
}

func (s *pushScanner) inspect(ctx context.Context, piece gitpush.Piece) error {
	err := s.session.inspect(ctx, ToGitPush, piece.Place, bytes.NewReader(piece.Content))
	if err == nil || errors.Is(err, errScanner) {
		return err
	}
	if s.refused = append(s.refused, err.Error()); len(s.refused) == maxReported {
		return errEnough
	}
	return nil
}
