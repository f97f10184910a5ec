package mask

// markup reads XML or HTML, in which a marker is ordinary text. But with "]>"
// after it, its bracket would make the "]]>" that ends a CDATA section.
func (e *Editor) markup(text []byte) bool {
	if e.current == nil && e.scalar.marked {
		clash, known := e.startsWith("]>")
		if !known {
			return false
		}
		if clash {
			e.edit(e.lexed, e.lexed, " ")
		}
	}
	e.content(len(text))
	return true
}
