package audit

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"strings"
)

// A Mask removes secrets from text that a caller or a policy wrote.
type Mask func(string) string

// cut masks text and then shortens it. In the other order, half a secret would not be recognised.
func (m Mask) cut(text string, most int) string {
	text = m(text)
	if len(text) > most {
		return strings.ToValidUTF8(text[:most], "") + "…"
	}
	return text
}

func (m Mask) short(text string) string { return m.cut(text, 256) }
func (m Mask) long(text string) string  { return m.cut(text, 2000) }

func (m Mask) values(entries map[string]string) map[string]string {
	masked := make(map[string]string, len(entries))
	for key, value := range entries {
		masked[m.short(key)] = m.long(value)
	}
	return masked
}

// aliases is a key for pseudonyms. A user whose name must not be in the log, such as a card number, is recorded
// under a keyed hash of it. Budgets, searches and purges still find that user.
type aliases []byte

func (key aliases) of(user string) string {
	hash := hmac.New(sha256.New, key)
	hash.Write([]byte("audit user\x00" + user))
	return fmt.Sprintf("masked:%.12x", hash.Sum(nil))
}
