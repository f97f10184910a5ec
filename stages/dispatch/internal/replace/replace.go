// Package replace finds and replaces exact text in the masked form of a file. It never looks at a masked value, so
// neither a match nor the lack of one says anything about it.
package replace

import (
	"bytes"
	"fmt"
	"sort"
	"strconv"
	"strings"

	"github.com/sluice-run/sluice/internal/refusal"
	"github.com/sluice-run/sluice/internal/scan"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// A View is a file as a read shows it.
type View struct {
	Text []byte
	// masks are the places in Text that stand for other bytes, in order.
	masks [][2]int
}

// NewView applies the edits that mask a file.
func NewView(file []byte, edits []scan.Edit) View {
	var v View
	done := int64(0)
	for _, edit := range edits {
		v.Text = append(v.Text, file[done:edit.From]...)
		v.masks = append(v.masks, [2]int{len(v.Text), len(v.Text) + len(edit.Text)})
		v.Text = append(v.Text, edit.Text...)
		done = edit.To
	}
	v.Text = append(v.Text, file[done:]...)
	return v
}

// splitsMarker reports whether an offset is inside a marker, of which a part is no text of the file.
func (v View) splitsMarker(offset int) bool {
	i := sort.Search(len(v.masks), func(i int) bool { return v.masks[i][1] > offset })
	if i == len(v.masks) || v.masks[i][0] >= offset {
		return false
	}
	before, after := v.Text[v.masks[i][0]:offset], v.Text[offset:v.masks[i][1]]
	return bytes.Contains(before, []byte("[")) && bytes.Contains(after, []byte("]"))
}

// next returns the first match at or after an offset, or -1.
func (v View) next(text []byte, from int) int {
	for ; from < len(v.Text); from++ {
		found := bytes.Index(v.Text[from:], text)
		if found < 0 {
			break
		}
		from += found
		if !v.splitsMarker(from) && !v.splitsMarker(from+len(text)) {
			return from
		}
	}
	return -1
}

// Replace returns the text with its one match replaced, or with all set every match. The result is at most limit bytes.
// Its error is a refusal that quotes nothing of the file.
func (v View) Replace(oldText, newText string, all bool, limit int) (edited []byte, count int, err error) {
	old := []byte(oldText)
	at := v.next(old, 0)
	if at < 0 {
		return nil, 0, invalid("no-match", "old_text is not in the file%s", v.hint(oldText))
	}
	if !all && v.next(old, at+1) >= 0 {
		return nil, 0, invalid("several-matches",
			"old_text is in the file more than once, on lines %s: add some of the text around it, or set all", v.lines(old))
	}
	done := 0
	for ; at >= 0; at = v.next(old, done) {
		edited = append(append(edited, v.Text[done:at]...), newText...)
		done = at + len(old)
		count++
		if len(edited)+len(v.Text)-done > limit {
			return nil, 0, invalid("too-large", "the edited file would be over the limit of %d bytes", limit)
		}
	}
	return append(edited, v.Text[done:]...), count, nil
}

func invalid(rule, format string, args ...any) error {
	return refusal.New(sluicev1.Status_STATUS_INVALID, "files", rule, format, args...)
}

// lines lists where the first few matches begin.
func (v View) lines(old []byte) string {
	const most = 10
	var numbers []string
	for at := v.next(old, 0); at >= 0; at = v.next(old, at+1) {
		if len(numbers) == most {
			return strings.Join(numbers, ", ") + " and more"
		}
		numbers = append(numbers, strconv.Itoa(v.lineOf(at)))
	}
	return strings.Join(numbers, ", ")
}

func (v View) lineOf(offset int) int { return 1 + bytes.Count(v.Text[:offset], []byte("\n")) }

// hint names the likely cause when there is no match.
func (v View) hint(oldText string) string {
	const longestCompared = 1 << 20
	withLF := strings.ReplaceAll(oldText, "\r\n", "\n")
	words := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	switch {
	case v.next([]byte(strings.ReplaceAll(withLF, "\n", "\r\n")), 0) >= 0:
		return `, whose lines end in CRLF: write each line end as "\r\n"`
	case v.next([]byte(withLF), 0) >= 0:
		return `, whose lines end in LF: write each line end as "\n"`
	case len(v.Text) <= longestCompared && words(oldText) != "" && !bytes.Contains(v.Text, []byte(oldText)) &&
		strings.Contains(words(string(v.Text)), words(oldText)):
		return ", but for a difference in spaces, tabs or line ends: copy it exactly"
	case len(v.masks) > 0:
		return fmt.Sprintf(" as a read shows it, which has a masked value on line %d: match a whole marker, never the value",
			v.lineOf(v.masks[0][0]))
	}
	return ": read the file again, and copy the text exactly"
}
