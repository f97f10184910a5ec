package rules

import (
	"bytes"
	"slices"

	"github.com/sluice-run/sluice/internal/scan/match"
)

// sessionCookies are the names that web frameworks give to the cookie of a login.
const sessionCookies = `sessionid|PHPSESSID|JSESSIONID|jsessionid|ASP\.NET_SessionId|connect\.sid|laravel_session`

// webRules find the credentials in URLs, HTTP headers and forms.
func webRules() []*Rule {
	const (
		scheme    = `(?i:(?:bearer|basic|token|api-?key|negotiate|ntlm|oauth|bot)[ \t]{1,4})`
		afterName = `(?:` + assign + `\[?|["'], ?)` + quote
		header    = `(?i:authorization)` + afterName
		token     = `([\w+/][\w+/.~:-]{8,}[\w+/~-]={0,3})(?:[^\w+/~(\[=-]|\z)`
		cookie    = `[\w.$%\[\]-]{1,64}=(?:"[^\s";]*"|[^\x00-\x20"'\x60;,<>\\]*)`
		signature = `(?:[?&;]sig|[?&;]signature|(?:[?&;]|-Amz-|-Goog-)Signature|oauth_signature|&hmac)="?([\w%+/~-]{20,}={0,2})`
		csrf      = `(?:(?i:csrf|xsrf|authenticity_?token|verificationtoken|antiforgery)|_token\b|hidden" name="token)`
	)
	return []*Rule{
		inParts("url-password", `://[^\s:/@"'<>\\]{0,128}(?:@[\w.-]{1,64})?:([^\s/"'<>\\?#]{1,256})@[\w\[]`, urlPassword),
		// A random password is often pasted in without escapes, and a token in the place of the user.
		secret("url-password", `://[\w.-]{1,64}:([A-Za-z][^\s"'<>\\@/?#]{0,63}[/?#][^\s"'<>\\@]{0,63})@\w`, onValue(isUnescapedPassword)),
		secret("url-password", `://([\w-]{20,128})(?::x-oauth-basic)?@(?:git|bitbucket|dev\.azure)`, onValue(isRandom)),
		secret("url-signature", signature, onValue(isRandom)),
		secret("authorization-header", header+scheme+`([\w+/.~=:-]{8,})`, onValue(isCredential)),
		secret("authorization-header", header+`(?:[A-Za-z][\w-]{1,24} )?`+token, onValue(isRandom)),
		secret("authorization-header", `\b[Bb]earer:? `+token, onValue(isRandom)),
		fieldRule("csrf-token", csrf, afterKeyword(plainToken), 16, (*field).holdsCSRFToken),
		secret("cookie", `cookies ?= ?\{["'][\w.-]{1,64}["']: ?["']([^\s"']{16,})`, onValue(isSessionValue)),
		inParts("cookie", `(?:(?i:cookie)(?:`+afterName+`| ["']?)| -b ["']?)(`+cookie+`(?:; ?`+cookie+`)*)`, cookieValues),
		secret("cookie", `(?:`+sessionCookies+`)(?:=|\t|["']: ?["'])([\w%+/.:-]{16,}={0,2})`, onValue(isSessionValue)),
	}
}

var (
	// afterHost finds where a URL without a path ends, in a list that has another "@".
	afterHost = lazyRegexp(`@(?:localhost|[\w-]+(?:[.:][\w-]+)+)[,;|]`)
	isPort    = shape(`^\d{1,5}[,;|&)]`)
)

func urlPassword(m Match) []Part {
	value := m.Value
	if at := afterHost().FindIndex(value); at != nil {
		value = value[:at[0]]
	}
	pattern := bytes.Contains(m.Name, []byte("[^")) // as in ://[^:]+:[^@]+@
	noise := IsBinary(m.Name) || IsNoise(value) || isChance(m.Before, value)
	if len(value) < 3 || isPort(value) || !notPlaceholder(value) || pattern || noise {
		return nil
	}
	return whole(value)
}

func isUnescapedPassword(value []byte) bool { return isScrambledPassword(value) && !IsNoise(value) }

var (
	isSetCookie    = shape(`(?i)cookie["'\]]{0,2} ?[:=,] ?\[?["']?$`)
	csrfNames      = words("csrf", "xsrf", "authenticity", "verificationtoken", "antiforgery")
	serverKeyNames = words("secret", "key")

	cookieAttributes = words("path", "domain", "expires", "max-age", "samesite", "priority", "version", "comment")
	loginNames       = words("sess", "id", "token", "auth", "jwt", "login", "remember", "key", "secret", "cred", "access", "api", "private")
	cookieBytes      = match.SetOf(";").Not()
)

// cookieValues returns the values in a header that could be a login, and leaves settings such as "theme=dark".
func cookieValues(m Match) []Part {
	var parts []Part
	for from := 0; from < len(m.Value); from++ {
		pair := m.Value[from : from+span(m.Value[from:], &cookieBytes)]
		name, value, _ := bytes.Cut(pair, []byte("="))
		start := from + len(name) + 1
		from += len(pair)
		if bytes.HasPrefix(value, []byte(`"`)) {
			value, start = value[1:], start+1
		}
		value = bytes.TrimRight(value, `")]}`)
		name = bytes.ToLower(bytes.TrimSpace(name))
		attribute := slices.ContainsFunc(cookieAttributes, func(a []byte) bool { return bytes.Equal(a, name) })
		// Under any other name, a value in several fields is the app's data.
		login := hasAny(name, loginNames) || !bytes.Contains(value, []byte("%3A")) && !bytes.Contains(value, []byte(":"))
		if !attribute && login && isSessionValue(value) {
			parts = append(parts, Part{start, start + len(value)})
		}
	}
	return parts
}

func isSessionValue(value []byte) bool {
	return len(value) >= 10 && notPlaceholder(value) && !isTemplate(value) && (isRandom(value) || isScrambled(value) || isTypedKey(value))
}

// isCSRFToken reports whether a field is a form's token, and not the key that a server makes those with.
func (f *field) isCSRFToken() bool {
	hidden := string(f.name) == "token" && bytes.HasSuffix(f.lead, []byte(`hidden" name="`))
	name := bytes.ToLower(f.name)
	return hidden || string(name) == "_token" || hasAny(name, csrfNames) && !hasAny(name, serverKeyNames)
}

func (f *field) holdsCSRFToken() bool {
	if bytes.HasPrefix(f.keyword, []byte("hidden")) {
		return isRandom(f.value)
	}
	f.value = f.value[:span(f.value, &pairBytes)]
	return len(f.value) >= 16 && isRandom(f.value) && f.isCSRFToken() && !isAboutSecret(f.keyword) && !isMadeUp(f.value)
}
