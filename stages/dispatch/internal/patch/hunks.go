package patch

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
)

const (
	contextLines = 3
	// maxHeading is how much of the line that opens a function git puts in a hunk's header.
	maxHeading = 80
	noNewline  = "\\ No newline at end of file\n"
)

// Bytes returns the file's part of an ordinary diff. With no hidden line, it is what git would write.
func (f *File) Bytes() []byte {
	out := slices.Clone(f.Header)
	var at position
	for {
		h, ok := f.nextHunk(at.index)
		if !ok {
			return out
		}
		at.advance(f.Lines, h.from)
		start := at
		at.advance(f.Lines, h.to)

		oldCount, newCount := at.old-start.old, at.new-start.new
		if h.openEnded {
			oldCount++
			newCount++
		}
		out = fmt.Appendf(out, "@@ -%s +%s @@%s\n", lineRange(start.old, oldCount), lineRange(start.new, newCount), start.heading())
		for _, line := range f.Lines[h.from:h.to] {
			out = append(append(out, line.Mark), line.Text...)
			if !bytes.HasSuffix(line.Text, []byte("\n")) {
				out = append(out, "\n"+noNewline...)
			}
		}
		if h.openEnded {
			// `git apply` takes a hunk with no context after it for the end of the file.
			// An empty line with no line end counts as context, and matches anywhere.
			out = append(out, "\n"+noNewline...)
		}
	}
}

// A hunk is a range of a file's lines.
type hunk struct {
	from, to int
	// openEnded says that the hunk needs context after it, and has none to show.
	openEnded bool
}

// nextHunk returns the first hunk that starts at or after a line.
func (f *File) nextHunk(start int) (hunk, bool) {
	skipped := slices.IndexFunc(f.Lines[start:], func(line Line) bool { return line.Mark != ' ' })
	if skipped < 0 {
		return hunk{}, false
	}
	first := start + skipped
	last := first
	for i := first; i < len(f.Lines) && !f.Lines[i].Hidden && i-last <= 2*contextLines+1; i++ {
		if f.Lines[i].Mark != ' ' {
			last = i
		}
	}
	before, after := 0, 0
	for before < contextLines && first-before > start && !f.Lines[first-before-1].Hidden {
		before++
	}
	for after < contextLines && last+after+1 < len(f.Lines) && !f.Lines[last+after+1].Hidden {
		after++
	}
	// patch(1) takes less context on one side for the start or the end of the file.
	cutBefore := before < contextLines && first-before > 0
	cutAfter := after < contextLines && last+after+1 < len(f.Lines)
	if cutAfter {
		before = min(before, max(after, 1))
	}
	if cutBefore {
		after = min(after, max(before, 1))
	}
	// git takes an addition with no context after line 1 for one before it.
	afterFirstLine := first == 1 && before == 0 && f.Lines[first].Mark == '+'
	return hunk{from: first - before, to: last + after + 1, openEnded: after == 0 && (cutAfter || afterFirstLine)}, true
}

// A position counts the lines of each version that lie before a line.
type position struct {
	index, old, new int
	// function is the last line of the old version that may open a function.
	function *Line
}

func (p *position) advance(lines []Line, to int) {
	for ; p.index < to; p.index++ {
		line := &lines[p.index]
		if line.Mark != '-' {
			p.new++
		}
		if line.Mark == '+' {
			continue
		}
		p.old++
		if len(line.Text) > 0 && opensName(line.Text[0]) {
			p.function = line
		}
	}
}

func opensName(c byte) bool { return c == '_' || c == '$' || (c|0x20)-'a' < 26 }

func (p *position) heading() string {
	if p.function == nil || p.function.Hidden {
		return ""
	}
	text := p.function.Text[:min(len(p.function.Text), maxHeading)]
	return " " + string(bytes.ToValidUTF8(bytes.TrimSpace(text), nil))
}

// lineRange writes a hunk's range in one version, given how many lines lie before it.
func lineRange(before, count int) string {
	switch count {
	case 0:
		return strconv.Itoa(before) + ",0"
	case 1:
		return strconv.Itoa(before + 1)
	}
	return fmt.Sprintf("%d,%d", before+1, count)
}
