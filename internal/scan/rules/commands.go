package rules

import (
	"bytes"

	"github.com/sluice-run/sluice/internal/scan/match"
)

// commandRules find the passwords that have no name: in commands, calls, SQL and credential files.
func commandRules() []*Rule {
	const (
		// options is the rest of a command, which may go on over several lines.
		options = `[^\n]{0,300}?(?:\\\r?\n[^\n]{0,120}?){0,8}[ \t]`
		login   = `[^\s:"']{0,128}:`
		str     = `[bu]?(?:"[^"\n]{1,128}"|'[^'\n]{1,128}'|[\w.]{1,40})`

		// In lower case and with no quotes after it, this is prose.
		sql      = `(?:WITH \w{1,32} )?BY (?:PASSWORD )?` + anyValue
		lowerSQL = `(?:with \w{1,32} )?by (?:password )?'([^'\n]{1,256})'`
		calls    = `(?:\bauth ?= ?[(\[]|(?:Basic|Digest|Ntlm|Proxy|basic_?)(?i:auth)\(|\.login\(|NetworkCredential\(|` +
			`Password(?:Credentials|Authentication)\(|PlainCredentials\()`
		netrc = `\b(?:machine[ \t]{1,8}\S{1,128}|default\s{1,16}login \S{1,128})\s{1,16}` +
			`(?:(?:login|account|port)[ \t]{1,8}\S{1,128}\s{1,16}){0,3}password[ \t]{1,8}`
		pgpass = `:(?:[56]\d{3}|[1-6]543\d|26257|\*):[A-Za-z_*][\w$-]{0,62}:[\w*.@$-]{1,63}:` +
			`((?:[^\s:\\"']|\\[:\\]){4,128}) {0,8}(?:[\r\n"']|\\n|\z)`

		crypt = `\B\$(?:1|5|6|7|8|9|y|gy|apr1|sha1|scrypt|pbkdf2(?:-sha\d{1,3})?)\$(?:[\w./=,+]{1,32}\$){1,3}[\w./+]{22,}={0,2}|` +
			`\$2[abxy]\$\d\d\$[\w./]{53}|\$[PH]\$[\w./]{31}|\$argon2(?:id|i|d)\$(?:[\w=,+/]{1,64}\$){2,3}[\w+/]{22,}|` +
			`\$krb5[a-z]{2,5}\$[\w$*@.:/-]{40,}`
	)
	password := func(command, rest string) *Rule { return argument("password", command, rest, isGivenPassword) }
	// The MySQL driver for Go writes user:password@tcp(host).
	dsn := secret("password", `:(\w[\w!#$%^&*+=~-]{3,63})@tcp\(`, onValue(isGivenPassword))
	dsn.Lead = &Lead{Program: compile(`@tcp\(`), Back: match.SetOf("a-zA-Z0-9_!#$%^&*+=~:-"), MaxBack: 65}
	return []*Rule{
		dsn,
		argument("curl-auth-user", `\bcurl\b`, options+`(?:-[fiksvLS]{0,4}u|--user)[ =]{0,4}["']?`+login+`([^\s"']{3,256})`, notPlaceholder),
		password(`\b(?:mysql(?:dump|admin|import|check|sh)?|mariadb(?:-dump)?|7z[ar]? [aextl]|unrar)\b`, options+`-p`+anyValue),
		password(`\b(?:sshpass|(?:docker|podman|az|oc|cf|registry) login|mongo(?:sh|dump|restore|export|import)?|`+
			`cqlsh|cypher-shell|(?i:psexec))\b`, options+`-p[ =]?`+anyValue),
		password(`\bredis-cli\b`, options+`-a `+anyValue),
		//nolint:misspell // The program is called so.
		password(`\b(?:sqlcmd|mosquitto_[ps]ub|ipmitool|unzip|zip -\w{1,4})\b`, options+`-P `+anyValue),
		password(`\bldap(?:search|add|modify|delete|whoami)\b`, options+`-w `+anyValue),
		password(`\bsmbclient\b`, options+`-U ?[^\s%]{1,64}%`+anyValue),
		password(`\bhtpasswd -`, `\w{0,3}b\w{0,3} (?:\S{1,128} ){1,2}?[\w.@-]{1,64} `+anyValue),
		password(`\bnet user `, `\S{1,64} `+anyValue),
		password(`(?:ConvertTo-SecureString(?: -String)? |\bmasterauth |-pass(?:in|out|word)? pass:|\bzip -P )`, anyValue),
		password(`(?i:set password for )`, `\S{1,128} ?= ?(?i:password\()?`+quotedValue),
		password(`\b(?:sqlplus|expdp|impdp|sqlldr) `, `(?:-\w{1,8} ){0,3}\w{1,32}/([^\s@"']{4,128})`),
		argument("password", `(?i:pwd|password)=\{`, `([^\s{}]{8,128})\}[;"']`, isScrambledPassword),
		password(`IDENTIFIED `, sql),
		password(`identified `, lowerSQL+`(?: ?[;"\r\n]| with | require | password | account |\z)`),
		argument("password", `identified `, lowerSQL+`(?:\W|\z)`, isMixedPassword),
		argument("password", calls, str+`, ?`+quotedValue, isCallPassword),
		argument("password", `getConnection\(`, str+`, ?`+str+`, ?`+quotedValue, isCallPassword),
		secret("password", netrc+`"?([^\s"\\<]{4,256})`, onValue(isGivenPassword)),
		secret("password", pgpass, onValue(isGivenPassword)),
		secret("password", `\becho ["']?[\w.-]{1,32}:([^\s"']{4,128})["']? ?\| ?(?:sudo )?chpasswd`, onValue(isGivenPassword)),
		secret("password-hash", crypt, isStoredHash),
	}
}

// argument makes a rule for a value that its place in a command marks.
func argument(class, command, rest string, accept func([]byte) bool) *Rule {
	rule := deferred(class, command, command+rest)
	rule.Parts = func(m Match) []Part {
		open, ended := readCommand(m.Name)
		f := field{value: m.Value, tie: m.Name, alone: true}
		if len(m.After) == 0 && open == 0 {
			f.value = f.value[:f.valueLength()]
		}
		if ended || len(f.value) == 0 || !accept(f.value) {
			return nil
		}
		return whole(f.value)
	}
	return rule
}

// readCommand returns the quote that is open at the end of a command line, and whether another command has begun on it.
func readCommand(line []byte) (open byte, ended bool) {
	for i, b := range line {
		switch {
		case b == open:
			open = 0
		case open != 0:
		case b == '"' || b == '\'':
			open = b
		case bytes.HasPrefix(line[i:], []byte("&& ")), bytes.HasPrefix(line[i:], []byte("| ")), bytes.HasPrefix(line[i:], []byte("; ")):
			return 0, true
		}
	}
	return open, false
}

// isStoredHash tells a hash in a file of accounts, a table or a field from a string in source code, which is a test vector.
func isStoredHash(m Match) bool {
	if last(m.Before, 1) == '"' {
		return last(m.Before, 2) == ',' || hasSuffix(m.Before, jsonMembers)
	}
	return last(m.Before, 1) != '`' && last(m.Before, 1) != '}'
}

var jsonMembers = words(`":"`, `": "`)

// isMixedPassword is for a place where a name or a word may stand too.
func isMixedPassword(value []byte) bool {
	return isGivenPassword(value) && (len(value) >= 12 || count(value).digits > 0 || isScrambledPassword(value))
}

// isCallPassword leaves the made-up passwords with which tests make such calls.
func isCallPassword(value []byte) bool {
	word := len(value) < 12 && count(value).lower == len(value)
	return isGivenPassword(value) && !word && !isFillers(value) && !bytes.ContainsAny(value, ` \`)
}
