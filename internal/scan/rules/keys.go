package rules

import (
	"bytes"
	"iter"

	"github.com/sluice-run/sluice/internal/scan/match"
)

const (
	keyBegin = `-----(?i:BEGIN[ A-Z0-9_-]{0,40}PRIVATE KEY(?: BLOCK)?)-----`
	keyEnd   = `-----(?i:END[ A-Z0-9_]{0,60})-----`
	b64      = `[A-Za-z0-9+/]`
	jwt      = `ey[JA][\w-]{12,}={0,2}\.(?:ey[\w-]{8,}={0,2}\.[\w+/-]*={0,2}|[\w-]*(?:\.[\w-]{12,}){3})`
)

// opensJWT reports whether the rule for JSON web tokens finds a value, or one that it is the first longValue bytes of.
func opensJWT(value []byte) bool {
	return bytes.HasPrefix(value, []byte("ey")) && (isJWT(value) || len(value) >= longValue-2 && isStartOfJWT(value))
}

var (
	isJWT        = shape(`^` + jwt + `$`)
	isStartOfJWT = shape(`^ey[JA][\w-]{12,}\.ey[\w-]+\.?[\w-]*$`)
)

// keyRules find the secrets that no one vendor defines, by their own form.
func keyRules() []*Rule {
	const (
		// A log may put a prefix on each line. The next armour line is no prefix.
		prefix = `[^-]{0,120}?(?:-[^-]{1,120}?){0,8}`
		// A header alone is source code that looks for keys, so some body must follow.
		body = `(?:\s*` + b64 + `{16}|` + prefix + b64 + `{40})`
		// These need no look at the body: a key that is cut short, and armour headers.
		certain = `(?:\s+` + b64 + `+=*\s*\z|\s*(?:Proc-Type|Version|Comment): )`
		// Empty groups mark the ends of the span.
		rest   = `(?s:.)*?(?:` + keyEnd + `()|()\s?-----BEGIN |\z())`
		intact = `\s+\w[\s\w+/=]*` + keyEnd + `()`
	)
	pem := secret("private-key", `()`+keyBegin+`(?:`+intact+`|`+certain+rest+`)`, nil)
	loose := secret("private-key", `()`+keyBegin+body+rest, onValue(hasKeyMaterial))
	pem.Parts, loose.Parts = keyParts, keyParts
	pem.Until = compile(keyEnd)
	loose.Until, loose.Glance = pem.Until, 1280 // past the longest prefix, and a line of body
	return []*Rule{
		pem,
		loose,
		secret("private-key", `Private-Lines: \d{1,3}\r?\n((?:`+b64+`+=*\r?\n)*`+b64+`{4,}=*)(?:\r?\n|\z)`, nil),
		secret("jwt", `\b`+jwt, nil),
	}
}

// hasKeyMaterial tells base64 of random bytes from paths, hashes and long names,
// which use the same characters.
func hasKeyMaterial(text []byte) bool {
	const width = 16
	run := 0
	for i, b := range text {
		if run++; !isLetter(b) && !isDigit(b) && b != '+' && b != '/' {
			run = 0
		}
		if run >= width {
			part := text[i+1-width : i+1]
			if c := count(part); c.upper >= 5 && c.lower > 0 && c.hex < c.letters() && wordiness(part) < 0.6 {
				return true
			}
		}
	}
	return false
}

// keyParts returns what belongs to a key, in a text that opens with its header. A key that has its end line and no
// markup is one part. Otherwise the text may hold the rest of a document, and only the armour and the body are taken.
func keyParts(m Match) []Part {
	text := m.Value
	header := len("-----") + bytes.Index(text[5:], []byte("-----")) + len("-----")
	footer := len(text)
	if bytes.HasSuffix(text, []byte("-----")) {
		if i := bytes.LastIndex(text[header:max(header, len(text)-5)], []byte("-----")); i >= 0 {
			footer = header + i
		}
	}
	ended := footer < len(text)
	if ended && !bytes.ContainsAny(text, "\"'`<>") {
		return whole(text)
	}

	parts := []Part{{0, header}}
	add := func(from, to int) {
		previous := &parts[len(parts)-1]
		gap := text[previous.To:from]
		// Away from the header, a line end may be that of a table's row.
		if len(bytes.TrimSpace(gap)) == 0 && (len(parts) == 1 || !bytes.Contains(gap, []byte("\n"))) {
			previous.To = to
		} else {
			parts = append(parts, Part{from, to})
		}
	}
	var opening []byte // what came before the last full line, if no short one has followed it
	for word := range base64Words(text[:footer], header) {
		gap := text[parts[len(parts)-1].To:word.From]
		joins := len(bytes.TrimSpace(gap)) == 0
		length, lead := word.To-word.From, text[word.From-3:word.From]
		prefix := !ended && bytes.HasPrefix(text[word.To:], []byte(" ")) // of a log's next line
		switch {
		case length < 40 && bytes.HasPrefix(text[word.To:], []byte(":")): // the next field's name
		case length >= 40 && ended, length >= 16 && joins, length >= 24 && hasKeyMaterial(text[word.From:word.To]):
			add(word.From, word.To)
			opening = lead
		case joins && !prefix && (ended || opening != nil || parts[len(parts)-1].To == header), ended && bytes.Equal(lead, opening):
			add(word.From, word.To)
			opening = nil
		}
	}
	end := parts[len(parts)-1].To
	switch {
	case ended:
		add(footer, len(text))
	case len(bytes.TrimSpace(text[end:])) == 0, len(text) > 16<<10 && len(text)-end < 512:
		// The key may go on past what can be held, and is then masked to its end line.
		parts[len(parts)-1].To = len(text)
	}
	return parts
}

var base64Bytes = match.SetOf(`A-Za-z0-9+/=\`)

// base64Words yields the runs of base64 in text[from:], with the string escapes in them.
func base64Words(text []byte, from int) iter.Seq[Part] {
	return func(yield func(Part) bool) {
		for ; from < len(text); from++ {
			n := span(text[from:], &base64Bytes)
			if i := bytes.IndexByte(text[from:from+n], '='); i > 0 && i < 16 && n-i > 16 {
				n = i // The name before a value is no part of it.
			}
			word := bytes.TrimRight(text[from:from+n], `\`) // A last backslash escapes a quote.
			inTag := text[from-1] == '<'
			if len(word) > 0 && !inTag && !yield(Part{from, from + len(word)}) {
				return
			}
			from += n
		}
	}
}
