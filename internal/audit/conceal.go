package audit

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// fixedDetails say where a call went and what came of it. They are never concealed, or a tenant could hide a host
// by giving a user its name.
var fixedDetails = []string{"call", "kind", "host", "port", "method", "status", "bytes_sent", "bytes_received", "uninspected"}

// freeText lists the fields of a result whose text a caller or a policy chooses.
var freeText = []string{"message", "comment", "path", "place", "url", "push", "pull_request_url"}

// conceal puts a pseudonym in place of a user's name: as the user, as the whole value of a label, and as a word of
// a message, a path, a repository, a branch or a detail.
func (r *Record) conceal(name, pseudonym string) {
	r.User, r.Pseudonym = "", pseudonym
	r.Labels = replaceValues(r.Labels, name, pseudonym)
	for key, text := range r.Details {
		if !slices.Contains(fixedDetails, key) {
			r.Details[key] = concealIn(text, name, pseudonym)
		}
	}
	if !bytes.Contains(r.Result, escaped(name)) && !bytes.Contains(r.Result, escaped(quotable(name))) {
		return
	}
	var result any
	decoder := json.NewDecoder(bytes.NewReader(r.Result))
	decoder.UseNumber()
	if decoder.Decode(&result) == nil && concealWithin(result, name, pseudonym) {
		r.Result, _ = json.Marshal(result) // It was just decoded.
	}
	if len(r.Result) > maxResult { // A pseudonym can be longer than the name.
		r.Result, r.Details = nil, map[string]string{"oversized_result": "sha256:" + hashOf(r.Result)}
	}
}

// mentions reports whether one of a note's details has a user's name.
func (r *Record) mentions(name string) bool {
	for key, detail := range r.Details {
		if name != "" && !slices.Contains(fixedDetails, key) && concealIn(detail, name, "") != detail {
			return true
		}
	}
	return false
}

// concealWithin changes the free text of a decoded result, and reports whether there was any to change.
func concealWithin(value any, name, pseudonym string) (changed bool) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			changed = concealWithin(item, name, pseudonym) || changed
		}
	case map[string]any:
		for key, field := range value {
			text, isText := field.(string)
			if !isText {
				changed = concealWithin(field, name, pseudonym) || changed
			} else if slices.Contains(freeText, key) {
				value[key] = concealIn(text, name, pseudonym)
				changed = changed || value[key] != text
			}
		}
	}
	return changed
}

// concealIn replaces a name where it is in quotes, or is a whole word. A name of one or two bytes is too often a
// word by chance, so it counts only in quotes.
func concealIn(text, name, pseudonym string) string {
	const shortest = 3
	if len(name) >= shortest {
		text = replaceWord(text, name, pseudonym)
	}
	return strings.ReplaceAll(text, strconv.Quote(name), `"`+pseudonym+`"`)
}

func replaceWord(text, word, with string) string {
	inWord := func(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }
	var out strings.Builder
	copied := 0
	for from := 0; ; {
		found := strings.Index(text[from:], word)
		if found < 0 {
			return out.String() + text[copied:]
		}
		start, end := from+found, from+found+len(word)
		before, _ := utf8.DecodeLastRuneInString(text[:start])
		after, _ := utf8.DecodeRuneInString(text[end:])
		from = start + 1
		if !inWord(before) && !inWord(after) {
			out.WriteString(text[copied:start] + with)
			copied, from = end, end
		}
	}
}

// replaceValues returns labels with one value changed for another. It copies them only if it has to.
func replaceValues(labels map[string]string, old, with string) map[string]string {
	var replaced map[string]string
	for key, value := range labels {
		if value == old && old != with {
			if replaced == nil {
				replaced = maps.Clone(labels)
			}
			replaced[key] = with
		}
	}
	if replaced == nil {
		return labels
	}
	return replaced
}

// reveal undoes [Record.conceal] on a record's line.
func reveal(line []byte, who person) []byte {
	if who.name == "" {
		return line
	}
	line = bytes.Replace(line, []byte(`"pseudonym":"`), []byte(`"user":"`), 1)
	return bytes.ReplaceAll(line, []byte(who.pseudonym), escaped(who.name))
}

// escaped returns text as it is written inside a JSON string.
func escaped(text string) []byte {
	quoted, _ := json.Marshal(text) // A string always encodes.
	return quoted[1 : len(quoted)-1]
}

// quotable returns text as %q writes it between the quotes.
func quotable(text string) string {
	quoted := strconv.Quote(text)
	return quoted[1 : len(quoted)-1]
}
