package table

import (
	"bytes"
	"slices"
	"unicode"
	"unicode/utf8"
)

// aligned is the layout of a table whose columns line up with spaces, as pandas and R print them.
// A single space may part two columns or two words, so the labels' places decide.
type aligned struct {
	// words holds the header's words, with wide characters as one place and as two.
	words   [2][]word
	columns []column
	kinds   []Kind
	// narrow says that the header has so few columns that two which line up make a row.
	narrow bool
	// doubled says that the header has wide characters.
	doubled bool
}

// A word is a run of all but spaces. Left and right are its places on the screen.
type word struct {
	span
	left, right int
}

// A column is the range of the header's words that make a label.
type column struct{ first, last int }

func newAligned(header []byte) layout {
	header = bytes.TrimSuffix(header, []byte(`\`)) // pandas goes on with more columns below
	a := &aligned{words: [2][]word{wordsAt(nil, header, false), wordsAt(nil, header, true)}}
	words := a.words[0]
	a.narrow = len(words) < 8 && len(slices.DeleteFunc(bytes.Split(header, []byte("  ")), isRule)) < 4
	a.doubled = !slices.Equal(words, a.words[1])
	for last := range words {
		kind, first := labelEndingAt(header, words, last)
		n := len(a.columns) - 1
		switch {
		case kind == none:
		case n >= 0 && first <= a.columns[n].first:
			a.columns[n], a.kinds[n] = column{first, last}, kind
		default:
			if n >= 0 {
				a.columns[n].last = min(a.columns[n].last, first-1)
			}
			a.columns, a.kinds = append(a.columns, column{first, last}), append(a.kinds, kind)
		}
	}
	if !settle(a.kinds) {
		return nil
	}
	return a
}

// labelEndingAt returns the shortest run of words that says as much as a longer one would.
func labelEndingAt(header []byte, words []word, last int) (kind Kind, first int) {
	first = last
	for i := last; i >= max(0, last-3) && (i == last || words[i].to+1 == words[i+1].from); i-- {
		longer := kindOf(header[words[i].from:words[last].to])
		// "ssn plan" is two labels, though it holds one that counts anywhere.
		own := i == last || longer&^vague != kindOf(header[words[i].from:words[last-1].to])&^vague || isNumberWord(words[last].of(header))
		if longer != none && longer != kind && own && (kind == none || kind&vague != 0 && longer&vague == 0 || kind == card) {
			kind, first = longer, i
		}
	}
	return kind, first
}

func isNumberWord(word []byte) bool {
	return slices.Contains([]string{"number", "no", "no.", "num", "nr", "nr.", "#"}, string(bytes.ToLower(word)))
}

func wordsAt(words []word, text []byte, wide bool) []word {
	place := 0
	for i := 0; i < len(text); {
		r, size, width := rune(text[i]), 1, 1
		if r >= utf8.RuneSelf {
			r, size = utf8.DecodeRune(text[i:])
			if wide && isWide(r) {
				width = 2
			}
		}
		switch n := len(words) - 1; {
		case r == ' ':
		case n >= 0 && words[n].to == i:
			words[n].to, words[n].right = i+size, place+width
		default:
			words = append(words, word{span{i, i + size}, place, place + width})
		}
		i, place = i+size, place+width
	}
	return words
}

func isWide(r rune) bool {
	kana, fullWidth, emoji := r >= 0x3000 && r <= 0x30FF, r >= 0xFF01 && r <= 0xFF60, r >= 0x1F300 && r <= 0x1FAFF
	return kana || fullWidth || emoji || unicode.In(r, unicode.Han, unicode.Hangul)
}

func (a *aligned) row(l *line, t *table) bool {
	start := afterPrompt(l.text)
	if l.open {
		l.wait(start, a.kinds...)
		return false
	}
	if l.inside || isRule(l.text) {
		return false
	}
	labels, words, fits := a.align(l.text)
	if len(labels) == 1 && !t.proven && !t.certain {
		// One word alone on a line is a header only if the first row has a number, or the same indentation.
		fits = fits && (len(words) == 1 || isDigit(l.text[0]))
	}
	before := l.found
	for i := a.firstColumn(labels, words, fits); i < len(a.columns); i++ {
		c := a.columns[i]
		if fits && labels[c.first].left >= words[len(words)-1].right || !fits && len(words) < len(labels) {
			break
		}
		if !a.kinds[i].wanted() {
			continue
		}
		candidates := cellsUnder(labels, c, words)
		if fromEnd := len(words) - len(labels) + c.last; !fits {
			// With nothing lined up, only a row with a word for each label can be read.
			candidates = nil
			numbered := len(words) == len(labels)+1 && isDigit(l.text[0])
			if (numbered || len(words) == len(labels) && len(words) > 1) && a.kinds[i]&^vague < name {
				candidates = []span{words[fromEnd].span}
			}
		}
		for n, cell := range candidates {
			trust := trustIf(fits && (t.certain || t.proven) && t.misses == 0 && n == 0)
			if a.kinds[i] == password && bytes.IndexByte(cell.of(l.text), ' ') >= 0 {
				continue
			}
			if cell.from >= start && l.add(cell, a.kinds[i], trust) {
				break
			}
		}
	}
	// Under the header, pandas puts the name of the index on a line of its own.
	return fits || l.found > before || !t.proven && len(words) == 1 && len(l.text) == len(t.header)
}

// firstColumn skips the columns to the left of a row, so that a short row costs little under a long header.
func (a *aligned) firstColumn(labels, words []word, fits bool) int {
	if !fits {
		return 0
	}
	i, _ := slices.BinarySearchFunc(a.columns, firstPast(labels, words[0].left), func(c column, word int) int { return c.last - word })
	return i
}

// align returns the words of the header and of a row on one scale, and whether they line up.
func (a *aligned) align(text []byte) (labels, words []word, fits bool) {
	best := -1
	for i, header := range a.words {
		row := wordsAt(nil, text, i == 1)
		// A header that was printed after other text is further right than its rows, which end where it would.
		overhang := header[len(header)-1].right - row[len(row)-1].right
		for _, shift := range []int{0, overhang} {
			if shift > 0 && len(row) == 1 && len(header) > 1 {
				continue // Any line without spaces, such as a row of CSV, could be moved to end there.
			}
			if n := edgesShared(header, row, shift); n > best && shift >= 0 {
				best, labels, words = n, header, slices.Clone(row)
				// A single label, which may have several words, has one edge to share.
				alone := shift == 0 && (len(header) == 1 || len(header) <= 3 && header[0].left > 0 && overhang == 0)
				fits = n >= 3 || n == 2 && a.narrow || n == 1 && alone
				for j := range words {
					words[j].left += shift
					words[j].right += shift
				}
			}
		}
		if utf8.RuneCount(text) == len(text) && !a.doubled {
			break
		}
	}
	return labels, words, fits
}

// edgesShared counts the words of a header that start or end where a word of the row does.
func edgesShared(header, row []word, shift int) (shared int) {
	last := -1
	for _, w := range row {
		for i := firstPast(header, w.left+shift); i < len(header) && header[i].left < w.right+shift; i++ {
			if i > last && (w.left+shift == header[i].left || w.right+shift == header[i].right) {
				shared, last = shared+1, i
			}
		}
	}
	return shared
}

// firstPast returns the first word that ends after a place.
func firstPast(words []word, place int) int {
	i, _ := slices.BinarySearchFunc(words, place+1, func(w word, place int) int { return w.right - place })
	return i
}

// cellsUnder returns the runs of a row's words that could be the cell of a column, the likeliest first.
func cellsUnder(labels []word, c column, words []word) []span {
	left, right := labels[c.first].left, labels[c.last].right
	first := firstPast(words, left)
	last := first - 1
	for last+1 < len(words) && words[last+1].left < right {
		last++
	}
	if last < first {
		return nil
	}
	joined := func(i int) bool { return i >= 0 && i+1 < len(words) && words[i].right+1 == words[i+1].left }
	from, to := first, last
	for joined(from-1) && (c.first == 0 || words[from-1].left > labels[c.first-1].right) {
		from--
	}
	for joined(to) && (c.last+1 == len(labels) || words[to+1].right < labels[c.last+1].left) {
		to++
	}
	run := func(i, j int) span { return span{words[i].from, words[j].to} }
	if words[last].right == right && (words[first].left != left || joined(to) || to == last) {
		// It is aligned to the right. The word before the first column may be the row's number.
		if c.first == 0 && from == 0 && first > 0 && words[0].left == 0 && words[0].to <= 2 {
			from++
		}
		return []span{run(from, last), run(first, last), run(last, last)}
	}
	return []span{run(from, to), run(first, last), run(first, first)}
}
