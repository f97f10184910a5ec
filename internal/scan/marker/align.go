package marker

import "slices"

// maxDepth bounds the rounds of alignment, each of which takes linear time.
const maxDepth = 12

// A unit is a line or a word of one version of a file.
type unit struct {
	key      string
	from, to int
	// hides is what the markers in a unit of the old version stand for, and is empty if it has none.
	hides string
	// quotes counts the quotes that masking added to it.
	quotes int
	// match is the same unit in the other version, once that is certain.
	match *unit
}

func pair(old, edited *unit) { old.match, edited.match = edited, old }

// An aligner matches the units of two versions of a file, but only where there is
// no doubt. An ordinary diff will not do, since it guesses among equal lines, and
// masking makes lines equal that hold different secrets.
//
// A unit that occurs once in each version is an anchor, and may have moved. All
// else is matched only between two anchors that are neighbours in both versions.
type aligner struct {
	// refine, if set, is given the units of a gap that could not be matched.
	// Without it, a gap is left unmatched if units between its markers were replaced.
	refine func(old, edited []*unit)
}

// occurrences are the places of one key in each version.
type occurrences struct{ old, edited []int }

func (o *occurrences) unique() bool { return len(o.old) == 1 && len(o.edited) == 1 }

func byKey(old, edited []*unit) map[string]*occurrences {
	keys := map[string]*occurrences{}
	of := func(u *unit) *occurrences {
		if keys[u.key] == nil {
			keys[u.key] = new(occurrences)
		}
		return keys[u.key]
	}
	for i, u := range old {
		of(u).old = append(of(u).old, i)
	}
	for i, u := range edited {
		of(u).edited = append(of(u).edited, i)
	}
	return keys
}

func (a aligner) align(old, edited []*unit, depth int) {
	if depth == maxDepth || len(edited) == 0 || !slices.ContainsFunc(old, func(u *unit) bool { return u.hides != "" }) {
		return
	}
	keys := byKey(old, edited)
	// next leads from each anchor of the old version to the one after it. The file's two ends count as anchors.
	next, last := map[int]int{}, -1
	for i, u := range old {
		if keys[u.key].unique() {
			next[last], last = i, i
		}
	}
	if last < 0 {
		a.alignGap(old, edited, keys)
		return
	}
	next[last] = len(old)

	oldStart, editedStart := -1, -1
	gapUpTo := func(oldEnd, editedEnd int) {
		if next[oldStart] == oldEnd {
			a.align(old[oldStart+1:oldEnd], edited[editedStart+1:editedEnd], depth+1)
		}
		oldStart, editedStart = oldEnd, editedEnd
	}
	for i, u := range edited {
		if places := keys[u.key]; places.unique() {
			pair(old[places.old[0]], u)
			gapUpTo(places.old[0], i)
		}
	}
	gapUpTo(len(old), len(edited))
}

// alignGap matches units with no anchor among them. Equal ones are matched in
// order, provided that there are as many as before and that nothing has changed places.
func (a aligner) alignGap(old, edited []*unit, keys map[string]*occurrences) {
	changed := func(u *unit) bool { return len(keys[u.key].old) != len(keys[u.key].edited) }
	oldKept := slices.DeleteFunc(slices.Clone(old), changed)
	editedKept := slices.DeleteFunc(slices.Clone(edited), changed)
	replaced := changesInside(old, changed) && changesInside(edited, changed)
	sameOrder := slices.EqualFunc(oldKept, editedKept, func(a, b *unit) bool { return a.key == b.key })
	if sameOrder && (a.refine != nil || !replaced) {
		for i := range oldKept {
			pair(oldKept[i], editedKept[i])
		}
	}
	pairAlike(old, edited)
	if a.refine != nil {
		a.refine(unmatched(old), unmatched(edited))
	}
}

// changesInside reports whether a changed unit lies between two that are not.
func changesInside(units []*unit, changed func(*unit) bool) bool {
	for len(units) > 0 && changed(units[0]) {
		units = units[1:]
	}
	for len(units) > 0 && changed(units[len(units)-1]) {
		units = units[:len(units)-1]
	}
	return slices.ContainsFunc(units, changed)
}

// pairAlike matches equal units that all hide the same values, since it cannot matter which is which.
func pairAlike(old, edited []*unit) {
	for _, places := range byKey(old, edited) {
		differs := func(i int) bool { return old[i].hides != old[places.old[0]].hides }
		if slices.ContainsFunc(places.old, differs) {
			continue
		}
		free := slices.DeleteFunc(places.old, func(i int) bool { return old[i].match != nil })
		wanting := slices.DeleteFunc(places.edited, func(i int) bool { return edited[i].match != nil })
		for i := range min(len(free), len(wanting)) {
			pair(old[free[i]], edited[wanting[i]])
		}
	}
}

func unmatched(units []*unit) []*unit {
	return slices.DeleteFunc(slices.Clone(units), func(u *unit) bool { return u.match != nil })
}
