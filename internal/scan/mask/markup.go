package mask

import "bytes"

// This file reads XML and HTML, in which a marker is ordinary text. The rules
// end their spans before a tag. What is left to do here takes the context: a
// token can hold "-" and a password ">", but neither takes the end of a comment or a tag.

// maxEntity is the longest character reference that is kept in one piece.
const maxEntity = 12

var (
	textStops = stopsOf("<&\n")
	tagStops  = stopsOf("<\"'>&\n")
	// hiddenStops can each start something that stays although a span covers it.
	hiddenStops = stopsOf("\"'>&-]")
)

func (e *Editor) markup(text []byte) bool {
	if e.scalar.marked {
		if read, known := e.afterMarker(); read || !known {
			return known
		}
	}
	if e.previous == '<' && !e.scalar.marked {
		e.inTag = e.current == nil && text[0]|0x20-'a' < 26
		e.quote = 0
	}
	if e.current == nil {
		if n := bytes.LastIndexByte(text, '<'); n >= 0 && !e.unsure {
			e.content(n + 1) // Nothing before a "<" bears on what follows it.
			return true
		}
	}
	stop := textStops
	if e.current != nil {
		stop = hiddenStops
	} else if e.inTag {
		stop = tagStops
	}
	switch b := text[0]; {
	case !stop[b]:
		e.content(stop.run(text))
	case b == '&':
		return e.entity()
	case b == '\n':
		e.content(1)
		e.lineEnded()
	case e.inTag && e.quote == 0 && b == '>':
		e.inTag = false
		e.delimiter(1)
	case e.inTag && e.quote == 0 && (b == '"' || b == '\'') && e.previous == '=':
		e.quote = b
		e.delimiter(1)
	case e.inTag && b == e.quote:
		e.quote = 0
		e.delimiter(1)
	default:
		e.content(1)
	}
	return true
}

// afterMarker reads the end of a comment or of a CDATA section that a span runs into.
func (e *Editor) afterMarker() (read, known bool) {
	if e.current == nil {
		// With the marker's own bracket, this would end a CDATA section.
		clash, known := e.startsWith("]>")
		if clash {
			e.doubt(e.lexed)
			e.edit(e.lexed, e.lexed, " ")
			e.content(1)
		}
		return clash, known
	}
	for _, end := range []string{"-->", "]]>"} {
		if read, known = e.startsWith(end); read && e.hiddenIn(len(end)).from < e.lexed {
			e.delimiter(len(end))
			return true, true
		}
		if !known {
			return false, false
		}
	}
	return false, true
}

// delimiter reads n bytes that stay, unless a span starts with them.
func (e *Editor) delimiter(n int) {
	if e.atSpanStart() {
		e.content(n)
		return
	}
	e.skip(n)
	e.scalar.marked = false
}

// entity reads a "&", and the rest of the character reference if it starts one.
func (e *Editor) entity() bool {
	ahead := e.ahead()
	for n := 1; n < maxEntity; n++ {
		if n == len(ahead) {
			return false
		}
		if b := ahead[n]; b == ';' {
			e.escaped(n + 1)
			return true
		} else if b != '#' && b-'0' >= 10 && b|0x20-'a' >= 26 {
			break
		}
	}
	e.content(1)
	return true
}
