package rules

import (
	"bytes"
	"slices"
	"strings"
)

// NameKind says what the name of a field or a column promises of its values.
type NameKind int

// The kinds of name.
const (
	OtherName NameKind = iota
	// PasswordName is such as "password", "DB_PASS" or "userPwd". Its values have the class "password".
	PasswordName
	// KeyName is such as "api_key", "Client Secret" or "token". Its values have the class "generic-api-key".
	KeyName
)

var (
	passwordNouns = []string{"password", "passwd", "passphrase", "pwd", "passcode", "passwort", "kennwort", "contrasena", "senha"}
	// Without one of these before it, "pass" is as likely a round or a grade.
	passOwners = strings.Fields("db database sql mysql pg postgres redis mongo user admin root mail email smtp ftp ssh ldap proxy " +
		"store key auth login account app require")
	keyNouns = []string{"secret", "token", "credential", "creds", "apikey", "authorization", "bearer"}
	// Without one of these before it, "key" is as likely that of a map or a table.
	keyOwners = strings.Fields("api secret access private priv auth app application master signing encryption license licence client " +
		"account service subscription consumer admin shared session hmac jwt aes ssh deploy openai azure aws")
	// These stand before a "token" that anyone may see.
	publicOwners = strings.Fields("page next continuation sync cursor csrf xsrf pad eos bos unk public")
	// These may follow the noun without changing what it means.
	nameEndings = strings.Fields("value val text plain plaintext clear raw string str new old current confirm confirmation base " +
		"prod production dev test staging live b")
)

// KindOfName tells whether a name, in any style of writing, means a password or a key.
// A name such as "password_changed_at" or "token_count" means neither.
func KindOfName(name []byte) NameKind {
	parts := nameParts(name)
	for len(parts) > 1 && slices.Contains(nameEndings, parts[len(parts)-1]) {
		parts = parts[:len(parts)-1]
	}
	if len(parts) == 0 || slices.Contains([]string{"has", "is", "use", "needs", "require", "show", "num"}, parts[0]) {
		return OtherName
	}
	noun := parts[len(parts)-1]
	endsInNoun := func(nouns []string) bool {
		return slices.ContainsFunc(nouns, func(n string) bool { return strings.HasSuffix(strings.TrimSuffix(noun, "s"), n) || noun == n })
	}
	owned := func(word string, owners []string) bool {
		owner, ok := strings.CutSuffix(noun, word)
		if owner == "" && len(parts) > 1 {
			owner = parts[len(parts)-2]
		}
		return ok && slices.Contains(owners, owner)
	}
	switch {
	case noun == "oldpwd", noun == "tokens", owned("token", publicOwners):
		return OtherName
	case endsInNoun(passwordNouns), noun == "pw", noun == "psw", noun == "psk", owned("pass", passOwners), owned("phrase", []string{"pass"}):
		return PasswordName
	case endsInNoun(keyNouns), owned("key", keyOwners), owned("keys", keyOwners), noun == "pat" && len(parts) > 1:
		return KeyName
	default:
		return OtherName
	}
}

// nameParts returns the words of a name in lower case, without its digits and signs.
func nameParts(name []byte) []string {
	var parts []string
	for len(name) > 0 {
		n := partLength(name)
		if n > 2 && n < len(name) && isUpper(name[n-1]) && isLower(name[n]) && name[n] != 's' {
			n-- // The last capital of "DBPassword" opens the next word.
		}
		if isLetter(name[0]) {
			parts = append(parts, string(bytes.ToLower(name[:n])))
		}
		name = name[n:]
	}
	return parts
}

// Holds reports whether a value that stands under a name of this kind is a secret, and not a placeholder or an empty cell.
func (k NameKind) Holds(value []byte) bool {
	if k == OtherName || len(value) < 4 || !notPlaceholder(value) || IsNoise(value) || isTime(value) {
		return false
	}
	if slices.ContainsFunc(blanks, func(blank []byte) bool { return bytes.EqualFold(value, blank) }) {
		return false
	}
	return k == PasswordName || len(value) >= 10 && !bytes.ContainsAny(value, " \t") && (isRandom(value) || isScrambled(value))
}

// blanks are what programs print for a value that is absent or hidden.
var blanks = words("null", "none", "true", "false", "undefined", "string", "text", "hidden", "masked", "empty", "unset", "required",
	"optional", "unknown", "(null)", "<nil>", "<na>")
