// Package rpc says who sent a message, and serves subjects to those callers.
package rpc

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"
)

// Anonymous is the name of a caller that did not log in.
const Anonymous = "anonymous"

const infoHeader = "Nats-Request-Info"

var errHeaders = errors.New("a request may have up to 30 well-formed headers, and " + infoHeader + " is the server's to set")

// Caller returns the authenticated name of a message's sender. The NATS server adds
// it when a message crosses into Sluice's account, in place of any that the
// sender wrote. A login "ada+approver" is the person "ada".
func Caller(msg *nats.Msg) (string, error) {
	if !wellFormed(msg) {
		return "", errHeaders
	}
	values := msg.Header.Values(infoHeader)
	if len(values) == 0 {
		return Anonymous, nil
	}
	var info struct {
		User    string `json:"user"`
		NameTag string `json:"name_tag"`
	}
	if len(values) > 1 || json.Unmarshal([]byte(values[0]), &info) != nil {
		return "", errHeaders
	}
	name, _, _ := strings.Cut(cmp.Or(info.NameTag, info.User, Anonymous), "+")
	return name, nil
}

// wellFormed reports whether the line that the server added was read as a header.
// The server appends it to the sender's bytes without checking them, so a blank
// line can hide it, and an unfinished line can swallow it.
func wellFormed(msg *nats.Msg) bool {
	// The version line and the line ends of 33 headers. The server's line is far longer.
	const framing = 12 + 2*33
	unread := msg.Size() - len(msg.Subject) - len(msg.Reply) - len(msg.Data)
	for name, values := range msg.Header {
		for _, value := range values {
			// If the header's name became part of the status line, only the end of the name is left to find.
			if name != infoHeader && strings.Contains(name+value, "Request-Info") {
				return false
			}
			unread -= len(name) + len(": ") + len(value)
		}
	}
	return unread <= framing
}

// Connection identifies the connection that a message was sent on. It is the same for all if the NATS server has
// no accounts.
func Connection(msg *nats.Msg) string {
	var info struct {
		Server string `json:"server"`
		ID     uint64 `json:"id"`
	}
	_ = json.Unmarshal([]byte(msg.Header.Get(infoHeader)), &info) // Caller reports a malformed header.
	return fmt.Sprint(info.Server, "/", info.ID)
}
