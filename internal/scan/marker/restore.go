package marker

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"sort"
	"strings"

	"github.com/sluice-run/sluice/internal/scan"
)

// A Restored text is what a caller wrote, with real values in place of the markers that stood for them.
type Restored struct {
	Text []byte
	// Values are the places in Text of the values that were put back.
	Values []Span
	// Unmatched are the markers that are still in Text, but for those that the
	// file itself had. Their places are those in what the caller wrote.
	Unmatched []Marker
}

// A Span is a value in a restored text, and the line on which the caller wrote its marker.
type Span struct{ From, To, Line int }

// Restore puts the values that edits mask in a file back into written, which is
// an edited copy of the file's masked form. It compares masked text only, so the
// outcome tells nothing of a value. Each value is put back at most once.
func Restore(file []byte, edits []scan.Edit, written []byte) Restored {
	r := &restorer{written: written}
	r.masked, r.pieces = mask(file, edits)
	old, edited := lines(r.masked), lines(written)
	r.label(old)
	aligner{refine: r.alignWords}.align(old, edited, 0)
	pairAlike(without(old, r.claimed), r.withoutChanged(edited))
	unmatchReordered(old, edited)
	unmatchSplitQuotes(old)
	for _, line := range edited {
		if line.match == nil {
			continue
		}
		for _, p := range r.within(line.match) {
			r.restore(p, line.from-line.match.from)
		}
	}
	return r.result()
}

// A piece is a part of the masked form that stands for other bytes of the file: a
// marker, or a quote or escape that keeps a marker from changing a document's structure.
type piece struct {
	from, to int
	raw      []byte
	kind     kind
}

type kind int

const (
	quote kind = iota
	value
	// mention is a marker that the file itself holds.
	mention
)

func (p piece) movedBy(shift int) piece {
	p.from += shift
	p.to += shift
	return p
}

// mask returns a file's masked form, and its pieces in order.
func mask(file []byte, edits []scan.Edit) (masked []byte, pieces []piece) {
	keep := func(text []byte) {
		for _, m := range Find(text) {
			pieces = append(pieces, piece{len(masked) + m.From, len(masked) + m.To, text[m.From:m.To], mention})
		}
		masked = append(masked, text...)
	}
	add := func(text string, raw []byte, kind kind) {
		if len(text)+len(raw) > 0 {
			pieces = append(pieces, piece{len(masked), len(masked) + len(text), raw, kind})
			masked = append(masked, text...)
		}
	}
	done := int64(0)
	for _, edit := range edits {
		keep(file[done:edit.From])
		raw := file[edit.From:edit.To]
		if at := pattern.FindStringIndex(edit.Text); at != nil {
			add(edit.Text[:at[0]], nil, quote)
			add(edit.Text[at[0]:at[1]], raw, value)
			add(edit.Text[at[1]:], nil, quote)
		} else if last := len(pieces) - 1; edit.Text == "" && last >= 0 && pieces[last].to == len(masked) {
			pieces[last].raw = slices.Concat(pieces[last].raw, raw) // The mask before it goes on.
		} else {
			add(edit.Text, raw, quote)
		}
		done = edit.To
	}
	keep(file[done:])
	return masked, pieces
}

// lines returns the lines that are not blank, without the white space around
// them, so that indenting and other line ends do not count as changes.
func lines(text []byte) (all []*unit) {
	offset := 0
	for line := range bytes.Lines(text) {
		if bare := bytes.TrimSpace(line); len(bare) > 0 {
			from := offset + bytes.Index(line, bare)
			all = append(all, &unit{key: string(bare), from: from, to: from + len(bare)})
		}
		offset += len(line)
	}
	return all
}

// word leaves out punctuation, which says too little about a marker's place.
var word = regexp.MustCompile(pattern.String() + `|[\pL\pN]+`)

func words(text []byte, lines []*unit) (all []*unit) {
	for _, line := range lines {
		for _, at := range word.FindAllIndex(text[line.from:line.to], -1) {
			from, to := line.from+at[0], line.from+at[1]
			all = append(all, &unit{key: strings.ToLower(string(text[from:to])), from: from, to: to})
		}
	}
	return all
}

type restorer struct {
	masked, written []byte
	pieces          []piece
	// undo holds the pieces that were matched, at their places in written.
	undo []piece
	// claimed holds the places in masked of the markers that were matched word by word.
	claimed []int
}

// within returns the pieces in a unit of the masked form.
func (r *restorer) within(u *unit) []piece {
	first := sort.Search(len(r.pieces), func(i int) bool { return r.pieces[i].from >= u.from })
	end := sort.Search(len(r.pieces), func(i int) bool { return r.pieces[i].to > u.to })
	return r.pieces[first:max(first, end)]
}

func (r *restorer) label(old []*unit) {
	for _, u := range old {
		var hides []byte
		for _, p := range r.within(u) {
			hides = fmt.Appendf(hides, "%d:%s", len(p.raw), p.raw)
			if p.kind == quote {
				u.quotes += bytes.Count(r.masked[p.from:p.to], []byte(`"`))
			}
		}
		u.hides = string(hides)
	}
}

// alignWords matches the markers on lines that were edited.
func (r *restorer) alignWords(oldLines, editedLines []*unit) {
	old, edited := words(r.masked, oldLines), words(r.written, editedLines)
	r.label(old)
	aligner{}.align(old, edited, 0)
	for _, u := range edited {
		if u.match == nil || !strings.HasPrefix(u.key, "[") {
			continue
		}
		r.claimed = append(r.claimed, u.match.from)
		line := sort.Search(len(oldLines), func(i int) bool { return oldLines[i].to > u.match.from })
		for _, p := range r.withQuotes(u, oldLines[line]) {
			r.restore(p, u.from-u.match.from)
		}
	}
}

// withQuotes returns the pieces to undo for a marker on an edited line, or none if that cannot be done exactly.
// Quotes around more than the marker stay, as part of what the caller wrote.
func (r *restorer) withQuotes(written, oldLine *unit) []piece {
	old := written.match
	first := sort.Search(len(r.pieces), func(i int) bool { return r.pieces[i].from >= old.from })
	touches := func(i int) bool {
		return i >= 0 && i < len(r.pieces) && r.pieces[i].kind == quote && (r.pieces[i].to == old.from || r.pieces[i].from == old.to)
	}
	from, to := first, first+1
	for touches(to) {
		to++
	}
	if to > first+1 && touches(first-1) {
		from--
	}
	pieces := r.pieces[from:to]
	added := r.masked[pieces[0].from:pieces[len(pieces)-1].to]
	at := pieces[0].from + written.from - old.from
	isKept := at >= 0 && bytes.HasPrefix(r.written[at:], added)
	switch hasLabel := len(added) > old.to-old.from+len(`""`); {
	case len(pieces) > 1 && isKept && bytes.Count(added, []byte(`"`))%2 == 0:
		return pieces
	case hasLabel, oldLine.quotes%2 == 1, oldLine.quotes > 0 && bytes.ContainsAny(r.pieces[first].raw, `"\`):
		return nil
	}
	return r.pieces[first : first+1]
}

// restore lists a piece to be undone in what was written. A value of several lines
// follows its marker's indent and line end, and is not put back after other edits before it.
func (r *restorer) restore(p piece, shift int) {
	moved := p.movedBy(shift)
	if bytes.Contains(p.raw, []byte("\n")) {
		oldLead, oldEnd := around(r.masked, p)
		lead, end := around(r.written, moved)
		if !bytes.Equal(oldLead, lead) {
			if len(bytes.TrimSpace(oldLead))+len(bytes.TrimSpace(lead)) > 0 {
				return
			}
			moved.raw = bytes.ReplaceAll(moved.raw, slices.Concat([]byte("\n"), oldLead), slices.Concat([]byte("\n"), lead))
		}
		if oldEnd != "" && end != "" {
			moved.raw = bytes.ReplaceAll(moved.raw, []byte(oldEnd), []byte(end))
		}
	}
	r.undo = append(r.undo, moved)
}

// around returns what comes before a piece on its line, and how that line ends.
func around(text []byte, p piece) (lead []byte, lineEnd string) {
	const reach = 1 << 10 // A line can hold many pieces.
	lead = text[max(p.from-reach, 0):p.from]
	lead = lead[bytes.LastIndexByte(lead, '\n')+1:]
	switch rest, _, found := bytes.Cut(text[p.to:min(p.to+reach, len(text))], []byte("\n")); {
	case !found:
		return lead, ""
	case bytes.HasSuffix(rest, []byte("\r")):
		return lead, "\r\n"
	}
	return lead, "\n"
}

// withoutChanged leaves out the written lines of which a marker was matched word by word.
func (r *restorer) withoutChanged(edited []*unit) []*unit {
	places := make([]int, len(r.undo))
	for i, p := range r.undo {
		places[i] = p.from
	}
	return without(edited, places)
}

// without leaves out the lines that hold one of the places.
func without(lines []*unit, places []int) []*unit {
	slices.Sort(places)
	return slices.DeleteFunc(slices.Clone(lines), func(line *unit) bool {
		i, _ := slices.BinarySearch(places, line.from)
		return i < len(places) && places[i] < line.to
	})
}

func (r *restorer) result() Restored {
	slices.SortStableFunc(r.undo, func(a, b piece) int { return a.from - b.from })
	var out Restored
	matched := map[int]bool{}
	done, line := 0, 1
	for _, p := range r.undo {
		if p.from < done {
			continue // The markers on both sides of a quote have listed it.
		}
		line += bytes.Count(r.written[done:p.from], []byte("\n"))
		out.Text = append(out.Text, r.written[done:p.from]...)
		if p.kind == value {
			out.Values = append(out.Values, Span{len(out.Text), len(out.Text) + len(p.raw), line})
		}
		out.Text = append(out.Text, p.raw...)
		matched[p.from], done = true, p.to
	}
	out.Text = append(out.Text, r.written[done:]...)
	out.Unmatched = slices.DeleteFunc(Find(r.written), func(m Marker) bool { return matched[m.From] })
	return out
}
