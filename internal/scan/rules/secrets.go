package rules

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"
)

const (
	keyBegin = `-----(?i:BEGIN[ A-Z0-9_-]{0,40}PRIVATE KEY(?: BLOCK)?)-----`
	keyEnd   = `-----(?i:END[ A-Z0-9_]{0,60})-----`
	b64      = `[A-Za-z0-9+/]`
	typed    = `(?:: ?(?:&?[sS]tr(?:ing)?\??|bytes|SecretStr|Optional\[str\]|str \| None))?`
	// assign is what stands between a name and its value, on one line.
	assign = `["'\x60\]]{0,2}` + typed + `[ \t]{0,40}(?::=|=>|\?=|[=:>])[ \t]{0,40}`
	quote  = `(?:[bru]?["'\x60])?`
)

func secret(class, pattern string, check func(Match) bool) *Rule {
	return &Rule{Class: class, Category: Secret, Program: compile(pattern), Check: check}
}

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
		rest  = `(?s:.)*?(?:` + keyEnd + `()|()\s?-----BEGIN |\z())`
		whole = `\s+\w[\s\w+/=]*` + keyEnd + `()`
	)
	pem := secret("private-key", `()`+keyBegin+`(?:`+whole+`|`+certain+rest+`)`, nil)
	loose := secret("private-key", `()`+keyBegin+body+rest, onValue(hasKeyMaterial))
	pem.Until = compile(keyEnd)
	loose.Until, loose.Glance = pem.Until, 1280 // past the longest prefix, and a line of body
	return []*Rule{
		pem,
		loose,
		secret("private-key", `Private-Lines: \d{1,3}\r?\n((?:`+b64+`+=*\r?\n)*`+b64+`{4,}=*)(?:\r?\n|\z)`, nil),
		secret("jwt", `\bey[JA][\w-]{12,}={0,2}\.(?:ey[\w-]{8,}={0,2}\.[\w+/-]*={0,2}|[\w-]*(?:\.[\w-]{12,}){3})`, nil),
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

// kubernetesRules find the data of a Secret, which kubectl prints before its kind.
func kubernetesRules() []*Rule {
	const (
		class    = "kubernetes-secret-yaml"
		comments = `(?: {0,8}#[^\n]*\n)*`
		yamlData = `data:\r?\n` + comments + ` {1,8}((?:(?:[\w.-]+: |#)[^\n]*\n {1,8}){0,40}[\w.-]{1,253}: ["']?` + b64 + `{4,}=*["']?)`
		yamlKind = `(?:\r?\n {1,8}[\w.-]+: (?:""|''))*\r?\n(?: {0,4}immutable: \w+\r?\n)? {0,4}kind: Secret\b`

		// The span lies inside quotes, so that what is left is still JSON.
		jsonKey   = `\s*"[\w.-]+": ?"`
		jsonData  = `"data": ?\{` + jsonKey + `((?:` + b64 + `*=*",` + jsonKey + `)*` + b64 + `*=*)"\s*\}`
		version   = `"apiVersion": ?"v1",\s*`
		immutable = `(?:"immutable": ?\w+,\s*)?`
		jsonKind  = `"kind": ?"Secret"`
	)
	return []*Rule{
		secret(class, `kind: "?Secret"?\r?\n(?:[ a-z#][^\n]*\n|\r?\n){0,20}?`+yamlData, nil),
		secret(class, `apiVersion: v1\r?\n`+comments+` {0,4}`+yamlData+yamlKind, nil),
		secret(class, jsonKind+`,\s*(?:`+version+`)?(?:"metadata":(?s:.){1,1000}?\},\s*)?(?:"type": ?"[\w./-]+",\s*)?`+immutable+jsonData, nil),
		secret(class, version+jsonData+`,\s*`+immutable+jsonKind, nil),
	}
}

// contextRules find secrets of any form by what stands before them.
func contextRules() []*Rule {
	const (
		scheme   = `(?i:(?:bearer|basic|token|api-?key|negotiate|ntlm|oauth|bot)[ \t]{1,4})`
		header   = `(?i:authorization)(?:` + assign + `\[?|["'], ?)` + quote
		token    = `([\w+/][\w+/.~-]{9,}={0,3})(?:[^\w+/.~(\[=-]|\z)`
		keyword  = `(?i:key|token|secret|credential|creds|auth|access|api|passw(?:or)?d)`
		owners   = `(?:db|sql|user|admin|root|mail|smtp|ftp|store|key)` // "pass" after most other words is a round
		password = `(?:(?i:(?:passw(?:or)?d|passphrase|pwd|_pass)\w{0,12}|` + owners + `pass)` + assign + `|\bPASS=)`
		bare     = `[^\s"'\x60,;&\\]`
		bareEnd  = `(?:[\s"'\x60,;&\\]|\z)`
	)
	return []*Rule{
		secret("url-password", `://[^\s:/@"'<>\\]{0,128}(?:@[\w.-]{1,64})?:([^\s/"'<>\\?#]{1,256})@[\w\[]`, onValue(notPlaceholder)),
		secret("authorization-header", header+scheme+`([\w+/.~=:-]{8,})`, onValue(isCredential)),
		secret("authorization-header", header+token, onValue(isRandom)),
		secret("authorization-header", `\bBearer `+token, onValue(isRandom)),
		secret("curl-auth-user", `\bcurl\b[^\n]{0,300}?(?:\\\r?\n[^\n]{0,120}?){0,8}[ \t](?:-[fiksvLS]{0,4}u|--user)[ =]{0,4}["']?[^\s:"']{0,128}:([^\s"']{3,256})`, isCurlPassword),
		secret("password", password+`(?:[bru]?"([^\s"]{8,128}|\w[^\n"]{7,127})"|[bru]?'([^\s']{8,128}|\w[^\n']{7,127})'|(`+bare+`{8,128})`+bareEnd+`)`, isPassword),
		// "&" and ";" are part of a password unless another field or a call follows.
		secret("password", password+`(`+bare+`{1,64}(?:[;&][^\s"'\x60,;&\\=:.()]{1,64}){1,4})`+bareEnd, isPassword),
		secret("generic-api-key", keyword+`[\w.-]{0,24}(?: [A-Za-z]{2,8})?(?:`+assign+quote+`|["'], ?["'])`+token, isAssignedSecret),
		secret("generic-api-key", `--(?i:(?:api-?|access-|auth-|client-)?(?:key|token|secret|password)) `+quote+token, isAssignedSecret),
		secret("generic-api-key", `(?i:secret)\w{0,12}`+assign+`(?:"([^\s"]{24,128})"|'([^\s']{24,128})')`, isQuotedSecret),
		secret("generic-api-key", `\bsk-[\w-]{32,}`, onValue(isRandom)),
	}
}

var placeholders = []string{"pass", "passwd", "password", "pwd", "pw", "secret", "token", "redacted"}

// notPlaceholder refuses what documents and templates put where a password goes.
func notPlaceholder(value []byte) bool {
	switch value[0] {
	case '{', '<', '[', '(', '$':
		hash := value[0] == '$' && len(value) > 2 && isDigit(value[1])
		return hash || isScrambled(value) && !bytes.ContainsAny(value[1:], "{}<>[]()_.:")
	case '%':
		return len(value) > 2 && value[1] != '(' && last(value, 1) != '%'
	}
	return len(bytes.Trim(value, "*xX.")) > 0 &&
		!slices.ContainsFunc(placeholders, func(p string) bool { return bytes.EqualFold(value, []byte(p)) })
}

// isScrambled reports whether a word is too mixed to be a name or part of a sentence.
func isScrambled(word []byte) bool {
	c := count(word)
	return len(word) >= 8 && c.digits > 0 && c.upper > 0 && c.lower > 0 && wordiness(word) < 0.6
}

// isCurlPassword refuses the -u of a later command on the same line.
func isCurlPassword(m Match) bool {
	var open byte
	for i, b := range m.Name {
		switch {
		case b == open:
			open = 0
		case open != 0:
		case b == '"' || b == '\'':
			open = b
		case bytes.HasPrefix(m.Name[i:], []byte("&& ")) || bytes.HasPrefix(m.Name[i:], []byte("| ")):
			return false
		}
	}
	return notPlaceholder(m.Value)
}

// isCredential is for a place where nothing but a credential or its name stands.
func isCredential(value []byte) bool {
	return notPlaceholder(value) && (count(value).digits > 0 || !wordy(value) && entropy(value) > 2)
}

func isRandom(value []byte) bool {
	c := count(value)
	if c.letters() == 0 || c.other*4 > len(value) && c.hex < c.letters() {
		return false
	}
	if c.digits == 0 {
		return len(value) >= 16 && c.upper > 2 && c.lower > 2 && wordiness(value) < 0.45
	}
	return wordiness(value) < 0.5 && entropy(value) >= 3 && !ascending(value)
}

// ascending reports whether much of a value counts up, as "0123456789abcdef" does.
func ascending(value []byte) bool {
	value = value[:min(len(value), sample)]
	steps := 0
	for i := 2; i < len(value); i++ {
		if value[i] == value[i-1]+1 || value[i] == value[i-2]+1 && value[i-1] == value[max(i-3, 0)] {
			steps++
		}
	}
	return steps*5 > len(value)*4
}

// isNoise reports whether a value opens with bytes that nobody types: several, or
// one with many more after it. Compressed data has "pwd=" before such bytes every
// few hundred megabytes. A NUL is not among the many, since it ends real strings.
func isNoise(value []byte) bool {
	opening, all := 0, 0
	for i, r := range string(value) {
		if r != unicode.ReplacementChar && !unicode.IsControl(r) {
			continue
		}
		if i < 8 {
			opening++
		}
		if r != 0 {
			all++
		}
	}
	return opening >= 3 || (opening > 0 && all >= 4)
}

// shape returns a test for a pattern, which is compiled on first use.
func shape(pattern string) func([]byte) bool {
	re := sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
	return func(b []byte) bool { return re().Match(b) }
}

var (
	isPath        = shape(`^(?:~|\.{0,2})/`)
	isTime        = shape(`^(?:\d+\.\d+[nuµm]?s\W?$|\d{4}-\d\d-\d\dT\d\d)`)
	isFileName    = shape(`\.[a-z][a-z\d]{1,6}$`)
	isImageTag    = shape(`^(?:v?\d+\.\d+\.\d+|[a-f\d]{10,12}$)`)
	namesPassword = shape(`^pass(?:wd|word|phrase)\b`)
	namesImage    = shape(`^[a-z][a-z\d.-]*:$`)
)

func isPassword(m Match) bool {
	value, c, name := m.Value, count(m.Value), lowerName(m)
	scoped := last(name, 1) == ':' && value[0] == ':' // as in test_password::case1
	if len(value) < 8 || scoped || !notPlaceholder(value) || isNoise(value) || isAboutSecret(name) || isPath(value) || isTime(value) {
		return false
	}
	if c.letters() == 0 {
		return c.other == 0 && namesPassword(name)
	}
	if bytes.ContainsAny(value, " \t\r") {
		return slices.ContainsFunc(bytes.Fields(value), isScrambled)
	}
	if quoted := last(m.Name, 1) == '"' || last(m.Name, 1) == '\''; !quoted {
		// Unquoted, it may be an expression in source code.
		expression := bytes.ContainsAny(value, "([") && wordiness(value) > 0.5 || bytes.Contains(value, []byte(".")) && wordy(value)
		if expression || last(m.Name, 1) == ' ' && last(m.Name, 2) == '=' && wordy(value) {
			return false
		}
	}
	return c.digits > 0 || c.upper > 0 && c.lower > 0 && wordiness(value) < 0.5
}

var (
	// notSecretNames are the parts of a name which say that its value is about a
	// secret, or is something else with a like name.
	notSecretNames = words("author", "accessor", "accessib", "keyword", "keyboard", "keyring", "keyid", "key_id", "key-id", "key id",
		"name", "file", "path", "dir", "url", "uri", "endpoint", "version", "hash", "sha", "digest", "fingerprint", "checksum",
		"size", "length", "type", "_id", "-id", ".id", "tokenizer", "tokenid", "commit", "time", "date", "expir", "usage", "algo")
	// lookalikes drops the words that hold one of those by chance. "Updated" is about a secret.
	lookalikes = strings.NewReplacer("updated", "date", "update", "", "share", "", "runtime", "", "realtime", "", "security", "")
	// secretNouns end the name of a credential, and seldom that of a container image.
	secretNouns = words("key", "token", "secret", "passwd", "password")
	// These stand before a "key" or a "token" that anyone may see.
	publicKeys   = words("pub", "public", "host", "cache", "sort", "foreign", "partition")
	publicTokens = words("publickey", "csrf", "xsrf", "page", "next")
	// weakNames also stand before hashes and ids, so a hash or id is not enough.
	weakNames = words("key", "keys", "api", "access")
	// strongNames before "key" make it a credential.
	strongNames = words("api", "secret", "access", "private", "priv", "auth", "app", "master", "signing", "encryption", "license", "client", "account", "service", "subscription")
)

func isAboutSecret(name []byte) bool {
	return hasAny(name, notSecretNames) && hasAny([]byte(lookalikes.Replace(string(name))), notSecretNames)
}

// isQuotedSecret is for values with punctuation, as web frameworks generate them.
func isQuotedSecret(m Match) bool {
	return notPlaceholder(m.Value) && !isAboutSecret(lowerName(m)) && count(m.Value).digits > 0 &&
		entropy(m.Value) > 4 && wordiness(m.Value) < 0.6 && !bytes.ContainsAny(m.Value, "/:")
}

func isAssignedSecret(m Match) bool {
	if !isRandom(m.Value) {
		return false
	}
	name := lowerName(m)
	before := m.Before[:len(m.Before)-len(m.Name)]
	insideWord := bytes.HasPrefix(m.Name, []byte("api")) && isLetter(last(before, 1)) && isLower(m.Name[3])
	if insideWord || isAboutSecret(name) || namesImage(m.Name) && isImageTag(m.Value) && !hasSuffix(name[:len(name)-1], secretNouns) {
		return false
	}
	before = bytes.ToLower(bytes.TrimRight(before, "_-. "))
	if bytes.HasPrefix(name, []byte("key")) && hasSuffix(before, publicKeys) ||
		bytes.HasPrefix(name, []byte("token")) && hasSuffix(before, publicTokens) {
		return false
	}
	word, _, _ := bytes.Cut(name, []byte(":"))
	word = bytes.TrimRightFunc(word, func(r rune) bool { return !isLetter(byte(r)) })
	if !slices.ContainsFunc(weakNames, func(w []byte) bool { return bytes.Equal(word, w) }) {
		return true
	}
	if c := count(m.Value); c.hex == c.letters() {
		return hasSuffix(before, strongNames) || bytes.HasPrefix(m.Name, []byte("KEY")) && last(m.Before, len(m.Name)+1) == '_'
	}
	return !isFileName(m.Value)
}

func lowerName(m Match) []byte { return bytes.ToLower(m.Name) }

func words(list ...string) [][]byte {
	all := make([][]byte, len(list))
	for i, w := range list {
		all[i] = []byte(w)
	}
	return all
}

func hasAny(b []byte, parts [][]byte) bool {
	return slices.ContainsFunc(parts, func(part []byte) bool { return bytes.Contains(b, part) })
}

// hasSuffix also takes the last Lookbehind-1 bytes of a longer word for the word.
func hasSuffix(b []byte, parts [][]byte) bool {
	return slices.ContainsFunc(parts, func(part []byte) bool {
		return bytes.HasSuffix(b, part[max(0, len(part)-Lookbehind+1):])
	})
}
