// Package marker keeps "[REDACTED:class]" from taking the place of a real value.
// It puts values back into text that was read masked and then edited, and tells
// when a new version of a file has a marker where the old one had a value.
package marker

import (
	"bytes"
	"regexp"
	"slices"
	"strings"

	"github.com/sluice-run/sluice/internal/scan"
)

const (
	opening    = "[REDACTED:"
	maxContext = 100
)

// pattern takes more than DLP writes, since a search and replace can reach into a marker.
var pattern = regexp.MustCompile(`\[(?:REDACTED|redacted):\w[\w.-]{0,63}\]`)

// A Marker is one "[REDACTED:class]" in a text.
type Marker struct {
	Class string
	// From and To are byte offsets. Line counts from 1.
	From, To, Line int
	// Context is the marker with up to 100 bytes of its line on each side, less any white space at the ends.
	Context []byte
}

// Find returns the markers in a text, in order.
func Find(text []byte) []Marker {
	if !bytes.Contains(text, []byte(opening)) && !bytes.Contains(text, bytes.ToLower([]byte(opening))) {
		return nil
	}
	var all []Marker
	offset, number := 0, 0
	for line := range bytes.Lines(text) {
		number++
		for _, at := range pattern.FindAllIndex(line, -1) {
			class := string(line[at[0]+len(opening) : at[1]-1])
			context := bytes.TrimSpace(line[max(at[0]-maxContext, 0):min(at[1]+maxContext, len(line))])
			all = append(all, Marker{Class: class, From: offset + at[0], To: offset + at[1], Line: number, Context: context})
		}
		offset += len(line)
	}
	return all
}

// Added returns the markers of the classes that a file has more markers of after
// a change than before, leaving out those on lines that it had already.
func Added(before, after []byte) []Marker {
	markers := Find(after)
	if len(markers) == 0 {
		return nil
	}
	gained, oldLines := map[string]int{}, map[string]bool{}
	for _, m := range markers {
		gained[m.Class]++
	}
	for _, m := range Find(before) {
		gained[m.Class]--
		oldLines[string(m.Context)] = true
	}
	added := slices.DeleteFunc(markers, func(m Marker) bool { return gained[m.Class] <= 0 })
	onNewLines := slices.DeleteFunc(slices.Clone(added), func(m Marker) bool { return oldLines[string(m.Context)] })
	if len(onNewLines) > 0 {
		return onNewLines
	}
	return added
}

// Replacing returns the first added marker, if the change also removed a value that
// a read would mask or that is of the marker's class. Before and after are what DLP finds in the two versions of the file.
func Replacing(added []Marker, before, after []scan.Finding) (Marker, bool) {
	type value struct{ class, fingerprint string }
	lost := map[value]int{}
	for _, f := range before {
		lost[value{f.Class, f.Fingerprint}]++
	}
	for _, f := range after {
		lost[value{f.Class, f.Fingerprint}]--
	}
	lostClasses, lostMasked := map[string]bool{}, false
	for _, f := range before {
		if lost[value{f.Class, f.Fingerprint}] > 0 {
			lostClasses[f.Class] = true
			lostMasked = lostMasked || f.MaskedInReads()
		}
	}
	i := slices.IndexFunc(added, func(m Marker) bool { return lostMasked || lostClasses[m.Class] })
	if i < 0 {
		return Marker{}, false
	}
	return added[i], true
}

// Hides reports whether saving masked over plain could lose a real value. It is for a
// client, which cannot ask DLP what plain holds. So plain must be empty or a masked
// copy itself, with no line that masked has with a marker in it.
func Hides(masked, plain []byte) bool {
	// A few lines are enough, since a file is copied whole or not at all.
	const mostLines = 100
	added := Added(plain, masked)
	if len(added) == 0 {
		return false
	}
	if !pattern.Match(plain) {
		return len(bytes.TrimSpace(plain)) > 0
	}
	kept := map[string]bool{}
	for _, line := range lines(masked) {
		kept[line.key] = true
	}
	removed := slices.DeleteFunc(lines(plain), func(line *unit) bool { return kept[line.key] || pattern.MatchString(line.key) })
	return slices.ContainsFunc(added[:min(len(added), mostLines)], func(m Marker) bool {
		parts := pattern.Split(string(m.Context), -1)
		return slices.ContainsFunc(removed, func(line *unit) bool { return hasParts(line.key, parts) })
	})
}

// hasParts reports whether a line has the parts in order.
// Quotes at their edges do not count, since masking may have added them.
func hasParts(line string, parts []string) bool {
	for _, part := range parts {
		_, rest, ok := strings.Cut(line, strings.Trim(part, `"`))
		if !ok {
			return false
		}
		line = rest
	}
	return true
}
