package wire

import (
	"crypto/sha256"
	"fmt"
)

// TokenInbox returns the prefix of the reply subjects that only the holder of a token, such as an API key, may hear.
func TokenInbox(token string) string {
	return fmt.Sprintf("_INBOX_%.16x", sha256.Sum256([]byte("inbox:"+token)))
}
