package rules

import (
	"bytes"
	"slices"
	"strings"

	"github.com/sluice-run/sluice/internal/scan/match"
)

// fieldRules find the values whose names say that they are passwords or keys.
func fieldRules() []*Rule {
	const (
		passwords = `(?i:pass|pwd|ps[wk]|[_.-]pw)`
		keys      = `(?:(?i:key|token|secret|cred[se]|auth|access|private|api\b|api[_-])|[aA]pi[A-Z]|[_-](?:PAT|pat)\b)`
		// Some vendors' keys open with such a word, and some logs join it to the value.
		joined = `((?:[A-Za-z\d]{24,}|[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}))(?:[^\w./-]|\z)`
	)
	return append([]*Rule{
		fieldRule("password", passwords, afterKeyword(bareValue), 4, (*field).isPassword),
		fieldRule("generic-api-key", keys, afterKeyword(plainToken), 10, (*field).isKey),
		fieldRule("generic-api-key", `(?i:key|token|secret|private)[_-]`, joined, 24, (*field).isJoinedKey),
		// These have a rule of their own, with the sign after them, so that no "PATH" is ever looked at.
		secret("generic-api-key", `(?:\bPAT=|\bPAT: |Pat: |Pat": ?|Pat = )["']?([A-Za-z\d]{30,})\b`, onValue(isRandom)),
	}, reversedRules()...)
}

var (
	// notSecretNames are the parts of a name which say that its value is about a
	// secret, or is something else with a like name.
	notSecretNames = words("author", "authenticatordata", "policy", "accessor", "accessib", "keyword", "keyboard", "keyring",
		"keyid", "key_id", "key-id", "key id",
		"name", "file", "path", "dir", "url", "uri", "endpoint", "version", "hash", "sha", "digest", "fingerprint", "checksum",
		"size", "length", "type", "_id", "-id", ".id", " id", "tokenizer", "tokenid", "commit", "time", "date", "expir", "usage", "algo")
	// lookalikes drops the words that hold one of those by chance. "Updated" is about a secret.
	lookalikes = strings.NewReplacer("updated", "date", "update", "", "share", "", "runtime", "", "realtime", "", "security", "")
	// secretNouns end the name of a credential, and seldom that of a container image.
	secretNouns = words("key", "token", "secret", "passwd", "password")
	// publicKeyOwners stand before a "key" that anyone may see, and plainKeyOwners before one that is likely an id.
	publicKeyOwners = strings.Fields("pub public publishable host cache sort foreign partition idempotency")
	plainKeyOwners  = strings.Fields("primary surrogate natural business join customer order product event issue " +
		"project object row routing " +
		"dedup dedupe restore lookup hash index group item entry message range shard lock state storage unique blob file map site " +
		"gpg pgp manager maintainer verify verification expected want test batch job task build query record node parent by for with the a")

	// isCamelCase knows a name with an acronym in it, which has too few words for wordy.
	isCamelCase      = shape(`^[a-z]{2,}(?:[A-Z]{2,5}\d{0,3}|[A-Z][a-z]{2,}\d{0,3}){1,6}[A-Z][a-z]{2,}$`)
	isPGPFingerprint = shape(`^(?:0x)?[A-F\d]{40}$`)
	isImageTag       = shape(`^(?:v?\d+\.\d+\.\d+|[a-f\d]{10,12}$)`)
	namesImage       = shape(`^[a-z][a-z\d.-]*$`)
	// isLabelledHash knows a cache key, such as Linux-pip-<hash>.
	isLabelledHash = shape(`^(?:[\w.]{1,16}[-/:])*[A-Za-z]{3,16}[\d.]*[-/:](?:[\w.]{1,16}[-/:])*[a-f\d]{16,}(?:[-/:][\w.]{1,64})*$`)
	// opensExpression knows a call, an index or a path of names in source code.
	opensExpression = shape(`^[*&!]?[A-Za-z_$][\w$]*(?:(?:\.|::|->|\?\.)[A-Za-z_$][\w$]*)*(?:[(\[{]|\.[A-Za-z_]\w*$)`)
	opensCall       = shape(`^[A-Za-z_][\w.]{5,}\(`)
	// namesConnection knows the other fields of a database's connection string.
	namesConnection = shape(`(?i)\b(?:server|host|source|user|username|id|uid|database|dbname|catalog|driver|port|dsn|encrypt)=`)
)

func isAboutSecret(name []byte) bool {
	name = bytes.ToLower(name)
	return hasAny(name, notSecretNames) && hasAny([]byte(lookalikes.Replace(string(name))), notSecretNames)
}

var isLabelledDigest = shape(`^(?:\$2[abxy]\$\d\d\$|\$argon2|\{(?:S?SHA|bcrypt))`)

var namesPassword = shape(`(?i)^(?:passw(?:or)?d|passphrase|pwd|pass_)`)

func (f *field) isPassword() bool {
	value := f.value
	if f.link == afterSpace && !f.quoted && !f.isOption() && !isScrambledPassword(value) {
		return false // Nearly all of these are prose.
	}
	if last(f.lead, 1) == ':' && (f.link == afterSpace || bytes.Contains(f.name, []byte(" "))) {
		return false // In "user:password", the word is a value.
	}
	exact := KindOfName(f.name) == PasswordName || bytes.EqualFold(f.name, []byte("pass")) && (f.quoted || f.isVariable())
	if !exact && (f.link != assigned || !namesPassword(f.keyword)) {
		return false
	}
	scoped := last(f.tie, 1) == ':' && value[0] == ':' // as in test_password::case1
	if scoped || f.closesString() || !notPlaceholder(value) || IsNoise(value) || isAboutSecret(f.keyword) || isTime(value) ||
		isPath(value) && !isScrambledPassword(value) {
		return false
	}
	if f.link == asArgument && bytes.Contains(f.tie, []byte(",")) && isLabelledDigest(value) {
		return false // A call such as matches("password", "$2a$…") has a password and its hash.
	}
	if exact && f.holdsOnlyPasswords() {
		return isGivenPassword(value)
	}
	c := count(value)
	switch {
	case len(value) < 8:
		return false
	case bytes.ContainsAny(value, " \t\r"):
		return f.link == assigned && slices.ContainsFunc(bytes.Fields(value), isScrambled)
	case !f.quoted && f.isExpression():
		return false
	case f.link != assigned || last(f.tie, 1) == '>':
		return isScrambledPassword(value)
	case c.letters() == 0:
		return c.other == 0 && exact && !bytes.Contains(f.keyword, []byte("onfirm"))
	case c.digits > 0, isScrambledPassword(value):
		return true
	default:
		return exact && (f.quoted || f.alone && len(f.after) == 0 && c.upper == 0) && isPassphrase(value, f.quoted)
	}
}

// holdsOnlyPasswords reports whether a field is in a place where no variable or sentence can stand.
func (f *field) holdsOnlyPasswords() bool {
	switch f.link {
	case inElement:
		if bytes.Contains(f.value, []byte(" ")) {
			return count(f.value).upper == 0 && !hasAny(f.value, aboutPasswords) // and is no label
		}
		return bytes.HasPrefix(f.after, []byte("<")) || bytes.HasSuffix(f.tie, []byte("CDATA[")) || bytes.Contains(f.tie, []byte("\n"))
	case paired:
		return !bytes.Contains(f.tie, []byte("default")) || f.quoted
	case afterSpace:
		word := !f.quoted && len(f.value) < 10 && count(f.value).lower == len(f.value) // as in "--password suffers from"
		// In a program's help, a gap parts an option from what it does.
		word = word || f.name[0] == '-' && !f.quoted && len(f.tie) > 1 && wordy(f.value) && count(f.value).digits == 0
		return f.isOption() && !word || f.quoted && last(f.tie, 1) != '`' && (namesAccount(f.lead) || bytes.Contains(f.tie, []byte("is ")))
	case assigned:
		if f.alone && f.isVariable() && !bytes.HasSuffix(f.after, []byte(",")) {
			return true
		}
		if f.inQuery() {
			return len(f.value) >= 12 && !hasAny(bytes.ToLower(f.value), aboutPasswords)
		}
		return strings.TrimLeft(string(f.tie), " ") == "=" && (f.isOption() || f.inConnectionString())
	default:
		return false
	}
}

func (f *field) inConnectionString() bool {
	inCall := last(bytes.TrimRight(f.lead, " "), 1) == ','
	return !inCall && namesConnection(f.lead) || bytes.HasPrefix(f.after, []byte(";")) && namesConnection(f.after)
}

var namesAccount = shape(`(?i)\b(?:with|user|role|login|encrypted)\b`)

// isOption reports whether a name is a command's flag, or follows a command that sets a variable.
func (f *field) isOption() bool {
	return bytes.HasPrefix(f.name, []byte("-")) && len(f.name) > 3 && (len(f.lead) == 0 || last(f.lead, 1) == ' ') ||
		hasSuffix(f.lead, setters) && count(f.name).lower == 0 || f.alone && hasSuffix(f.name, directives)
}

var (
	setters    = words("ENV ", "setenv ", "setx ")
	directives = words("requirepass")
)

func (f *field) isExpression() bool {
	spacedEquals := bytes.HasSuffix(f.tie, []byte("= "))
	call := spacedEquals && opensCall(f.value) || bytes.ContainsAny(f.value, "([{") && wordiness(f.value) > 0.5 && oddKinds(f.value) < 2
	mayBeVariable := spacedEquals && !isPassphrase(f.value, false) || bytes.Contains(f.value, []byte("."))
	return call || mayBeVariable && wordy(f.value) && !isScrambledPassword(f.value)
}

var (
	// standIns are the words of a value that stands in for a password.
	standIns = words("your", "example", "placeholder", "changeme", "change-me", "change_me", "changethis", "replace", "redacted", "todo")
	// aboutPasswords are the words of a label, an id or a test's value.
	aboutPasswords = words("passw", "pwd", "secret", "token", "key", "test", "wrong", "invalid", "confirm")
)

// isGivenPassword is for a place that holds nothing but passwords, so that words count too.
func isGivenPassword(value []byte) bool {
	c := count(value)
	switch {
	case !PasswordName.Holds(value), value[0] == '-' && !isScrambledPassword(value), isTemplate(value):
		return false
	case isScrambledPassword(value), c.digits > 0 && len(value) >= 6:
		return true
	}
	constant := c.lower == 0
	filler := len(value) < 10 && isFillers(value)
	return len(value) >= 6 && !constant && !filler && !opensExpression(value) && !hasAny(bytes.ToLower(value), standIns)
}

var isTemplate = shape(`[$#]\{|\{\{|\$\(|^%[sv]|^\$[A-Za-z_]+$|^@\w+@$`)

// isPassphrase is for a value without digits, in a place where names and labels stand too.
func isPassphrase(value []byte, quoted bool) bool {
	c := count(value)
	if c.letters()+bytes.Count(value, []byte("-")) < len(value) {
		inner := bytes.Trim(value, oddSigns)
		return quoted && bytes.ContainsAny(inner, "!#%^&*") && !bytes.ContainsAny(value, "{}<>()[]\\/|") && !isTemplate(value)
	}
	return len(value) >= 12 && c.upper == 0 && isGivenPassword(value) && !hasAny(value, aboutPasswords)
}

// isScrambledPassword reports whether a value is too mixed to be a name, a number or a word.
func isScrambledPassword(value []byte) bool {
	c := count(value)
	if len(value) < 8 || c.letters() < 3 || c.digits == 0 && (c.upper == 0 || c.lower == 0) || bytes.ContainsAny(value, " \t") {
		return false
	}
	value = value[:min(len(value), sample)]
	parts := 0
	for rest := value; len(rest) > 0; rest = rest[partLength(rest):] {
		if isLetter(rest[0]) || isDigit(rest[0]) {
			parts++
		}
	}
	natural := wordiness(value)
	return parts >= 3 && natural < 0.5 || parts >= 4 && parts*3 >= len(value)-c.other && natural < 0.75
}

// oddKinds returns how many of oddSigns a value has.
func oddKinds(value []byte) int {
	kinds := 0
	for i := range len(oddSigns) {
		if bytes.IndexByte(value, oddSigns[i]) >= 0 {
			kinds++
		}
	}
	return kinds
}

var (
	tokenBytes = match.SetOf("a-zA-Z0-9_+/.~=-")
	// pairBytes also join an id to its secret, or escape a part of it.
	pairBytes = tokenBytes.Or(match.SetOf(":|%!"))
)

func (f *field) isKey() bool {
	// Most values in source code are names, which this refuses cheaply.
	if !bytes.ContainsAny(f.value, "0123456789") && wordy(f.value) && !ascending(f.value) {
		return false
	}
	// So are most in logs, such as "orders:1234".
	if n := span(f.value, &tokenBytes); n < 10 && count(f.value[n:]).letters() == 0 {
		return false
	}
	if isAboutSecret(f.keyword) || f.closesString() || f.hasOwnClass() || bytes.HasSuffix(f.value, []byte("/aws4_request")) {
		return false
	}
	if bytes.HasPrefix(f.value, []byte("urn:")) {
		return false // It is a public name, as that of a WebDAV lock is.
	}
	if bytes.HasPrefix(f.tie, []byte("(")) && bytes.Contains(f.name, []byte("new")) {
		return false // It names an algorithm.
	}
	strength := f.strength()
	if strength == public || f.link != assigned && strength == weak && (len(f.value) < 20 || !f.quoted && f.link != afterSpace) {
		return false
	}
	// A long token may end a sentence.
	if token := bytes.TrimRight(f.value, "!?"); !f.quoted && len(token) >= 32 && span(token, &tokenBytes) == len(token) {
		f.value = token
	}
	if f.isAlphabet() {
		return false
	}
	// As often as a personal access token, a PAT is a pattern.
	if bytes.EqualFold(f.keyword[1:], []byte("pat")) && (span(f.value, &tokenBytes) < len(f.value) || holdsAlphabet(f.value)) {
		return false
	}
	if strength == strong && f.isPunctuatedKey() {
		return true
	}

	token := f.value[:span(f.value, &tokenBytes)]
	isPair := span(f.value, &pairBytes) == len(f.value) && !bytes.Contains(f.value, []byte("://"))
	if strength == strong && isPair && isRandom(f.value) {
		token = f.value
	}
	if rest := f.value[len(token):]; len(rest) > 0 && (rest[0] == '(' || rest[0] == '[') {
		return false
	}
	f.value = bytes.TrimRight(token, ".:")
	return len(f.value) >= 10 && !opensJWT(f.value) && f.isToken(strength)
}

func (f *field) isToken(strength nameStrength) bool {
	value, c := f.value, count(f.value)
	if first := value[0]; first == '.' || first == '=' || first == '~' || first == '-' && (strength == weak || value[2] == 'x') {
		return false
	}
	if f.link != assigned && f.link != paired && f.link != inElement && !f.isOption() && !hasLongPart(value) {
		return false
	}
	if string(f.tie) == ":" && namesImage(f.keyword) && isImageTag(value) && !hasSuffix(f.keyword, secretNouns) {
		return false
	}
	if !f.quoted && c.hex < c.letters() && isCamelCase(value) {
		return false
	}
	if strength == weak {
		return isRandom(value) && c.hex < c.letters() && !isFileName(value) && !isLabelledHash(value)
	}
	shortID := c.hex == c.letters() && len(value) < 32 && count(f.name).lower > 0
	if strength == owned && (shortID || isPGPFingerprint(value) || isFileName(value) || isLabelledHash(value)) {
		return false
	}
	return isRandom(value) || strength > loose && isTypedKey(value) && (f.quoted || !opensExpression(value))
}

// isTypedKey knows a key that someone made by running along the alphabet or the digits.
func isTypedKey(value []byte) bool {
	return len(value) >= 20 && hasLongPart(value) && entropy(value) > 2.5 && count(value).other*5 < len(value) &&
		(ascending(value) || count(value).digits >= 6 && !wordy(value))
}

var (
	alphabets     = words("abcdefghijklmnopqrstuvwxyz", "ABCDEFGHIJKLMNOPQRSTUVWXYZ")
	alphabetNames = words("char", "alphabet", "letters")
)

func holdsAlphabet(value []byte) bool { return hasAny(value, alphabets) }

// isAlphabet knows a list of the characters that a key may have.
func (f *field) isAlphabet() bool {
	if !holdsAlphabet(f.value) {
		return false
	}
	c := count(f.value)
	return c.lower == 26 && c.upper == 26 && c.other > 0 || hasAny(bytes.ToLower(f.name), alphabetNames)
}

var alphanumerics = match.SetOf("a-zA-Z0-9")

var isUUIDLike = shape(`[[:alnum:]]{4,}(?:-[[:alnum:]]{4,}){3}`)

// hasLongPart reports whether a value is more than short words and numbers joined by signs.
func hasLongPart(value []byte) bool {
	value = value[:min(len(value), sample)]
	for i := 0; i < len(value); i++ {
		n := span(value[i:], &alphanumerics)
		if n >= 16 {
			return true
		}
		i += n
	}
	return len(value) >= 24 && (isUUIDLike(value) || isScrambled(value) && wordiness(value) < 0.4)
}

// isPunctuatedKey is for values full of signs, as web frameworks generate them.
func (f *field) isPunctuatedKey() bool {
	value := f.value
	if len(value) < 12 || span(value, &tokenBytes) == len(value) || bytes.ContainsAny(value, " \t") || IsNoise(value) ||
		bytes.Contains(value, []byte("://")) || entropy(value) < 3.2 || count(value).letters() < 4 {
		return false
	}
	if oddKinds(value) >= 3 {
		return wordiness(value) < 0.75 && (len(value) >= 32 || isScrambledPassword(value))
	}
	literal := f.quoted || f.alone && f.isVariable() || !opensExpression(value)
	return literal && oddKinds(value) > 0 && notPlaceholder(value) && !isTemplate(value) && isScrambledPassword(value)
}

// hasOwnClass reports whether a field is one that webRules find.
func (f *field) hasOwnClass() bool {
	return f.isCSRFToken() || string(f.tie) == "=" && bytes.Contains(bytes.ToLower(f.lead), []byte("cookie")) && isSetCookie(f.lead) ||
		f.link == afterSpace && bytes.Contains(bytes.ToLower(f.lead), []byte("authorization"))
}

// nameStrength says how surely a name is that of a credential.
type nameStrength int

const (
	public nameStrength = iota // "public_key", "next_page_token"
	weak                       // "key" and "api", which also stand before hashes and ids
	loose                      // "auth" and "token_for_ci", which hold a keyword and may mean something else
	owned                      // "acme_key"
	strong                     // "api_key", "token"
)

func (f *field) strength() nameStrength {
	parts := nameParts(f.name)
	if len(parts) == 1 && last(f.lead, 1) == ' ' && !f.isOption() {
		// The word before is part of the name, as in "API key" and "acme KEY", but not in "missing key".
		before := bytes.TrimRight(f.lead, " ")
		if word := before[bytes.LastIndexAny(before, " \t\"'([>")+1:]; len(word) > 0 && count(word).other == 0 {
			if owner := strings.ToLower(string(word)); !f.quoted && count(f.name).lower == 0 || slices.Contains(keyOwners, owner) {
				parts = []string{owner, parts[0]}
			}
		}
	}
	keyword := strings.ToLower(string(f.keyword))
	noun, owner := parts[len(parts)-1], ""
	if len(parts) > 1 {
		owner = parts[len(parts)-2]
	}
	for _, end := range []string{"key", "keys", "token"} {
		if stem, ok := strings.CutSuffix(noun, end); ok && stem != "" {
			noun, owner = end, stem
		}
	}
	insideWord := isLetter(last(f.name, len(f.keyword)+1)) && isLower(f.keyword[0])
	switch {
	case noun == "token" && slices.Contains(publicOwners, owner), noun == "key" && slices.Contains(publicKeyOwners, owner),
		slices.Contains(parts, "public") && noun == "token",
		strings.HasPrefix(keyword, "api") && insideWord && len(keyword) > 3 && noun != "key":
		return public
	case KindOfName(f.name) == KeyName, noun == "key" && slices.Contains(keyOwners, owner):
		return strong
	case noun == "key" && len(owner) > 2 && !slices.Contains(plainKeyOwners, owner) && !slices.ContainsFunc(parts, isCacheOrTest):
		return owned
	case noun == "key" && len(parts) == 1 && f.inQuery():
		return owned
	case noun == "key" && (slices.Contains(parts, "token") || slices.Contains(parts, "secret")):
		return loose
	case noun == "private", noun == "access":
		if len(parts) > 1 {
			return owned
		}
		return weak
	case noun == "key", noun == "keys", noun == "api":
		return weak
	case f.link != assigned, strings.HasPrefix(keyword, "private"):
		return public
	default:
		return loose
	}
}

func isCacheOrTest(word string) bool { return word == "cache" || word == "test" }

func (f *field) isJoinedKey() bool {
	f.name = bytes.TrimRight(f.name, "_-")
	f.keyword = f.keyword[:len(f.keyword)-1]
	return (isRandom(f.value) || isTypedKey(f.value)) && last(f.lead, 1) != '/' && !f.isCSRFToken() && f.strength() >= owned
}
