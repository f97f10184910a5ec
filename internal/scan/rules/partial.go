package rules

import "bytes"

// Begun reports whether a match that the end of a stream cut short shows enough
// of a finding to be masked. Nearly any last word or number could begin one, so
// the answer is yes only where it is unlikely to be anything else.
func (r *Rule) Begun(m Match) bool {
	named := len(m.Name) > 0
	switch {
	case r.Value != nil:
		c := count(m.Value)
		shown := len(bytes.Join(bytes.Fields(m.Value), nil))
		return shown >= min(4, (len(r.Value)+1)/2) && (c.letters()+c.digits > 0 || shown >= 8 || shown*2 >= len(r.Value))
	case r.Category == Marker:
		return false
	case r.Until != nil:
		return hasKeyMaterial(m.Value)
	case r.Category == Email:
		return bytes.Contains(m.Value, []byte("@"))
	case r.Category == IPAddress:
		return bytes.Count(m.Value, []byte("."))+bytes.Count(m.Value, []byte(":")) >= 3
	case r.Category == Secret && named:
		return r.namedSecretBegun(m)
	case r.Category == Secret:
		return r.tokenBegun(m.Value)
	case r.Category == Custom:
		return len(m.Value) >= 6 && (r.prefixLength() >= 3 || named) || r.numberBegun(m)
	default:
		return r.numberBegun(m)
	}
}

var (
	assignsPassword = shape(`(?i)^(?:passw(?:or)?d|passphrase|pwd)["']? ?[=:>]\W*$`)
	// endsInWord knows a name with only a space after it, as in a sentence.
	endsInWord = shape(`^[\w.-]+(?: is)?[ \t]+$`)
)

// namedSecretBegun is for a secret that is known by what stands before it.
func (r *Rule) namedSecretBegun(m Match) bool {
	c := count(m.Value)
	switch {
	case !notPlaceholder(m.Value):
		return false
	case r.Class == "url-password":
		// Until the "@" comes, a password and a port look the same.
		return (c.letters() > 0 || c.digits > 5) && !isPort(m.Value) && !bytes.Contains(m.Name, []byte("["))
	case r.Class == "curl-auth-user", r.Class == "private-key":
		return true
	case isPath(m.Value), isTime(m.Value):
		return false
	case assignsPassword(m.Name):
		return true
	case r.Class == "password" || r.Class == "generic-api-key":
		if endsInWord(m.Name) {
			return isScrambled(m.Value)
		}
		// Only a field's name says what a value is about. A command has other words in it.
		if len(bytes.Fields(m.Name)) <= 2 && isAboutSecret(m.Name) {
			return false
		}
	}
	return len(m.Value) >= 4 && !isOrdinary(m.Value) || c.digits >= 14
}

// tokenBegun is for a secret that is known by its form: its fixed part must have
// been seen, and something other than a word after that.
func (r *Rule) tokenBegun(value []byte) bool {
	prefix := r.prefixLength()
	if prefix < 2 {
		// The fixed part lies inside such a token, and holds punctuation.
		return len(value) >= 16 && bytes.ContainsAny(value, "._~|%") && !isOrdinary(value)
	}
	rest := value[min(prefix, len(value)):]
	enough := len(rest) >= 6 || len(rest) >= 4 && prefix >= 4
	return enough && !isOrdinary(rest) || len(rest) >= 15 && count(rest).other == 0
}

// prefixLength returns how many of a match's first bytes have only a few possible values.
func (r *Rule) prefixLength() int {
	const longest, few = 24, 8
	for i, column := range r.Program.Columns(longest) {
		n := 0
		for range column.All {
			n++
		}
		if n > few {
			return i
		}
	}
	return longest
}

// isOrdinary reports whether a value is a number or reads as words.
func isOrdinary(value []byte) bool {
	c := count(value)
	oneWord := c.digits == 0 && c.upper <= 1 && len(value) < 10
	return c.letters() == 0 || oneWord || wordy(value) || isNumberedWord(value)
}

var isNumberedWord = shape(`^[a-z]+[:_-]\d+$`)

// numberBegun wants more digits than a count, a size or a time in seconds has,
// unless a name or the punctuation says what the number is.
func (r *Rule) numberBegun(m Match) bool {
	c := count(m.Value)
	switch {
	case len(m.Name) > 0:
		return c.digits >= 6
	case c.letters() > 0:
		inUUID := c.lower > 0 && c.other > 0
		return c.digits >= 6 && c.digits+c.letters() >= 8 && r.Category != Custom && !inUUID
	case !startsNumber(m.Before):
		return false
	case r.Category == Card && (m.Value[0] < '2' || m.Value[0] > '6'):
		return false // A time in milliseconds opens with 1.
	case bytes.Count(m.Value, []byte("-")) >= 2 && r.Category == NationalID:
		return c.digits >= 6
	case c.other >= 2 && bytes.Count(m.Value, []byte(".")) == 0:
		return c.digits >= 9
	case r.Category == Card:
		return c.digits >= 11 && bytes.Count(m.Value, []byte(".")) != 1
	default:
		return c.digits >= 14 || c.other >= 3 && c.digits >= 10
	}
}
