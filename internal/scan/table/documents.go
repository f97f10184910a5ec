package table

import "bytes"

// documentReader looks for the start of a document, and hands it to the parser of its language.
type documentReader struct {
	pos      int
	language language
	literal  literal
	sql      sql
	html     html
}

type language uint8

const (
	noLanguage language = iota
	inLiteral
	inSQL
	inHTML
)

// An outcome is what a parser made of the text at its position.
type outcome uint8

const (
	goOn     outcome = iota
	needMore         // the text ends inside a token
	ended            // the document is over, or was none
)

func (r *documentReader) read(in *input) {
	s := search{input: in, stems: in.stems, starts: in.starts}
	for r.pos < len(in.text) {
		var result outcome
		switch r.language {
		case inLiteral:
			r.pos, result = r.literal.step(in, r.pos)
		case inSQL:
			r.pos, result = r.sql.step(in, r.pos)
		case inHTML:
			r.pos, result = r.html.step(in, r.pos)
		default:
			result = r.open(&s)
		}
		if result == needMore {
			return
		}
		if result == ended {
			r.language = noLanguage
		}
	}
}

// A search goes through the input once, for the start of each document.
type search struct {
	*input
	stems, starts           []int
	bracket, brace, newline seeker
}

// open moves on to the next document, and starts it.
func (r *documentReader) open(s *search) outcome {
	text := s.text
	for r.language == noLanguage {
		cue := s.nextOf(&s.starts, r.pos)
		r.pos = min(cue, s.bracket.find(text, r.pos, '['), s.brace.find(text, r.pos, '{'))
		if r.pos == len(text) {
			return goOn
		}
		var result outcome
		if b := text[r.pos]; b == '[' || b == '{' {
			result = r.openLiteral(s)
		} else {
			result = r.openAtCue(s.input)
		}
		if result == needMore {
			return needMore
		}
	}
	return goOn
}

func (r *documentReader) openLiteral(s *search) outcome {
	opens, result := opensLiteral(s.input, r.pos)
	if !opens {
		if result != needMore {
			r.pos++
		}
		return result
	}
	r.language = inLiteral
	r.literal.start(startsLine(s.text, r.pos))
	// The parser would find nothing in a line of a JSON log that has no cue, and would end with it.
	if end := s.newline.find(s.text, r.pos, '\n'); end < len(s.text) && s.text[r.pos] == '{' && s.text[end-1] == '}' {
		if s.nextOf(&s.stems, r.pos) > end && s.nextOf(&s.starts, r.pos) > end && isFlatObject(s.text[r.pos:end]) {
			r.pos, r.language = end, noLanguage
		}
	}
	return goOn
}

// isFlatObject reports whether a line has no bracket but those at its ends.
func isFlatObject(line []byte) bool {
	return bytes.IndexByte(line[1:], '{') < 0 && bytes.IndexByte(line, '[') < 0 && bytes.IndexByte(line, '(') < 0
}

func (r *documentReader) openAtCue(in *input) outcome {
	role, end := cuesByHash().at(in.text, r.pos)
	switch {
	case !in.final && (role == unfinished || role == tagStart && end == len(in.text)):
		return needMore
	case role == statementStart:
		r.sql.statement = statement{create: lower(in.text[end-1]) == 'e', atLineStart: startsLine(in.text, r.pos)}
		r.pos, r.language = end, inSQL
	case role == tagStart && tagName(in.text[r.pos:end+min(1, len(in.text)-end)]) != "":
		r.html, r.language = html{}, inHTML
	default:
		r.pos++
	}
	return goOn
}

func startsLine(text []byte, pos int) bool {
	return pos == 0 || text[pos-1] == '\n' || bytes.HasSuffix(text[:pos], byteOrderMark)
}

// wordEnd returns the end of a bare word or number.
func wordEnd(text []byte, pos int) int {
	limit := min(len(text), pos+maxValue)
	for pos < limit && (isWord(text[pos]) || text[pos] == '.' || text[pos] == '-' || text[pos] == '+') {
		pos++
	}
	return pos
}

// addValue reports a part of the input if it is what its column promises, and whether it was.
func (in *input) addValue(s span, kind Kind, t trust) bool {
	if kind = kind.match(s.of(in.text), t); kind != none {
		in.add(s.from, s.to, kind)
	}
	return kind != none
}

// needMore waits for the rest of a token that may be a value.
func (in *input) needMore(pos int, kind Kind) (int, outcome) {
	if kind.wanted() {
		in.wait(pos, kind)
	}
	return pos, needMore
}

func kindAt(kinds []Kind, column int) Kind {
	if column < len(kinds) {
		return kinds[column]
	}
	return none
}
