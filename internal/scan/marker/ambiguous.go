package marker

import (
	"slices"
	"strings"
)

func unpair(u *unit) {
	if u.match != nil {
		u.match.match, u.match = nil, nil
	}
}

func cells(line *unit) []string {
	return strings.FieldsFunc(line.key, func(r rune) bool { return strings.ContainsRune(",;|\t", r) })
}

func cellSet(line *unit) string {
	all := cells(line)
	for i := range all {
		all[i] = strings.TrimSpace(all[i])
	}
	slices.Sort(all)
	return strings.Join(all, "\n")
}

// unmatchReordered leaves a table's rows unmatched, so that the write is refused, if its
// columns were reordered. Swapping two masked cells does not change the text of their row.
func unmatchReordered(old, edited []*unit) {
	written := map[string][]string{}
	for _, line := range unmatched(edited) {
		written[cellSet(line)] = cells(line)
	}
	sameName := func(a, b string) bool { return strings.TrimSpace(a) == strings.TrimSpace(b) }
	columns := 0
	for _, line := range old {
		if line.match == nil && line.hides == "" {
			if now, ok := written[cellSet(line)]; ok && !slices.EqualFunc(now, cells(line), sameName) {
				columns = len(now)
			}
		}
		if columns > 0 && len(cells(line)) == columns && strings.Count(line.key, opening) > 1 {
			unpair(line)
		}
	}
}

// unmatchSplitQuotes is for quotes that masking put around text of several lines. If the line
// with one quote was edited, both lines are left unmatched, since removing one quote would break the document.
func unmatchSplitQuotes(old []*unit) {
	split := slices.DeleteFunc(slices.Clone(old), func(line *unit) bool { return line.quotes%2 == 0 })
	if len(unmatched(split)) > 0 {
		for _, line := range split {
			unpair(line)
		}
	}
}
