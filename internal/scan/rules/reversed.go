package rules

import "bytes"

// reversedRules find a value that comes before its name, as in {"value": "…", "name": "DB_PASSWORD"}.
func reversedRules() []*Rule {
	const (
		opening = `(?:[vV]alue(?:="|": ?"|': ?')|- value: )`
		other   = `(?:\s{1,40}["']?(?i:type|description)["']?[:=] ?["'][^"'\n]{0,60}["'],?)?`
		name    = `\s{0,40}["']?(?i:name|key|parameterkey)["']?[:=] ?["']?[\w./:-]{2,64}`
	)
	rule := func(class string, kind NameKind, accept func([]byte) bool) *Rule {
		r := deferred(class, opening, opening+`["']?([^\s"']{6,256})(?:["'],?|\r?\n)`+other+name)
		r.Check = func(m Match) bool {
			f := field{name: m.After[bytes.LastIndexAny(m.After, `"'= `)+1:]}
			// A form's own token is often called just "token".
			return KindOfName(f.name) == kind && !f.isCSRFToken() && string(f.name) != "token" && accept(m.Value)
		}
		return r
	}
	// A button has a value too, as in <input value="Continue" name="reset_password">.
	password := rule("password", PasswordName, isMixedPassword)
	key := rule("generic-api-key", KeyName, KeyName.Holds)
	key.Lead = password.Lead
	return []*Rule{password, key}
}
