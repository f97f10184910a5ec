// Package preview carries a browser's requests from any front process, over NATS,
// to the worker that holds a session.
//
// A preview's address is a secret token as the first label of a host name. The worker listens on a subject made
// from the token's hash, so nothing is stored, and a preview is gone the moment its worker stops listening. The
// worker scans what it sends, so nothing unscanned crosses here.
//
// A preview therefore does not follow a session that is resumed on another worker.
package preview

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

// NoteKind is the kind of a preview's audit records.
const NoteKind = "preview"

// Subjects, and the patterns that a role needs rights to.
const (
	// BaseSubject is where a worker asks a front for the form of a preview's URL.
	BaseSubject = "sluice.preview.base"
	// ToWorker and ToFront cover all else, in each direction.
	ToWorker = "sluice.preview.worker.>"
	ToFront  = "sluice.preview.front.>"

	openPrefix = "sluice.preview.worker.open."
	upPrefix   = "sluice.preview.worker.tunnel."
	downPrefix = "sluice.preview.front.tunnel."
)

const (
	// Self stands for a preview's own origin between front and worker, so that
	// the token is in no request that reaches NATS or a sandbox.
	Self = "http://preview.invalid"
	// ViewerHeader tells the worker the address that a request came from.
	ViewerHeader = "Sluice-Viewer"
)

// A Base is the URL of every preview, with "*" in place of the token.
type Base string

var (
	domainForm = regexp.MustCompile(`^\*(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)+$`)
	tokenForm  = regexp.MustCompile(`^[a-z2-7]{26}$`)
)

// Check reports a base of the wrong form.
func (b Base) Check() error {
	u, err := url.Parse(string(b))
	if err != nil || (u.Scheme != "https" && u.Scheme != "http") || !domainForm.MatchString(u.Hostname()) ||
		strings.TrimSuffix(string(b), "/") != u.Scheme+"://"+u.Host {
		return fmt.Errorf("write it in lower case as https://*.DOMAIN or https://*.DOMAIN:PORT, and not %q", string(b))
	}
	return nil
}

// suffix is what follows the token in a host name.
func (b Base) suffix() string {
	_, rest, _ := strings.Cut(strings.TrimSuffix(string(b), "/"), "*")
	suffix, _, _ := strings.Cut(rest, ":")
	return suffix
}

// Claims reports whether a host name, in lower case, is under the previews' domain.
func (b Base) Claims(host string) bool { return strings.HasSuffix(host, b.suffix()) }

// URL returns the address of one preview.
func (b Base) URL(token string) string {
	return strings.Replace(strings.TrimSuffix(string(b), "/"), "*", token, 1) + "/"
}

// ErrNoFront means that no process serves previews.
var ErrNoFront = errors.New("no server takes requests for previews")

// AskBase asks a front for the base.
func AskBase(ctx context.Context, conn *nats.Conn) (Base, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	reply, err := conn.RequestWithContext(ctx, BaseSubject, nil)
	if err != nil {
		return "", errors.Join(ErrNoFront, err)
	}
	return Base(reply.Data), Base(reply.Data).Check()
}

// NewToken returns 130 random bits that can be a label of a host name.
func NewToken() string { return strings.ToLower(rand.Text())[:26] }

// ID names a preview in subjects and records, and does not give its token away.
func ID(token string) string {
	sum := sha256.Sum256([]byte(token))
	return hex.EncodeToString(sum[:16])
}
