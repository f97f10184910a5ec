package e2bapi

import (
	"cmp"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base32"
	"encoding/base64"
	"net/http"
	"strconv"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/sluice-run/sluice/internal/server/httpauth"
)

// What a seal is for. One that was made for a purpose and a name opens for no other.
const (
	forSandbox = "sandbox token"
	forVolume  = "volume token"
	// forRecord is the copy in a session's annotations. The tenant's other callers can read it, so it is no token.
	forRecord = "record"
)

// seals encrypts API keys. An access token is the caller's own key, sealed for one sandbox or volume, so that NATS
// judges each call by that key, and a token ends when its key does.
//
// The nonce is derived from the content. Any replica thus makes the same token again, which a signed URL needs.
type seals struct {
	secret []byte
	aead   cipher.AEAD
}

func newSeals(secret []byte) seals {
	s := seals{secret: secret}
	block, _ := aes.NewCipher(s.derive("cipher")) // The key has 32 bytes.
	s.aead, _ = cipher.NewGCM(block)
	return s
}

// derive returns 32 bytes that only a holder of the secret can work out from some texts.
func (s seals) derive(texts ...string) []byte {
	mac := hmac.New(sha256.New, s.secret)
	for _, text := range texts {
		mac.Write([]byte(strconv.Quote(text)))
	}
	return mac.Sum(nil)
}

func (s seals) seal(purpose, name, key string) string {
	size := s.aead.NonceSize()
	nonce := s.derive("nonce", purpose, name, key)[:size:size]
	return base64.RawURLEncoding.EncodeToString(s.aead.Seal(nonce, nonce, []byte(key), []byte(purpose+"\n"+name)))
}

func (s seals) open(purpose, name, sealed string) (key string, ok bool) {
	data, err := base64.RawURLEncoding.DecodeString(sealed)
	size := s.aead.NonceSize()
	if err != nil || len(data) < size {
		return "", false
	}
	plain, err := s.aead.Open(nil, data[:size], data[size:], []byte(purpose+"\n"+name))
	return string(plain), err == nil
}

// letters returns the first n characters of some bytes, in a form that fits a host name.
func letters(data []byte, n int) string {
	return strings.ToLower(base32.StdEncoding.EncodeToString(data))[:n]
}

// The id of a sandbox is 130 bits that cannot be guessed, and then a checksum of those and its tenant. So a tenant that
// has seen the id of another's sandbox cannot take over its host name with a session of the same name.
const idRandom, idChecksum = 26, 8

func idFor(tenant, random string) string {
	sum := sha256.Sum256([]byte(tenant + "\n" + random))
	return random + letters(sum[:], idChecksum)
}

// isID reports whether a session's name is the id of a sandbox of a tenant.
func isID(tenant, name string) bool {
	return len(name) == idRandom+idChecksum && name == idFor(tenant, name[:idRandom])
}

// sandboxIDOf returns the sandbox that a request names in a header or in its host, or "".
func sandboxIDOf(r *http.Request) string {
	_, id, _ := portHost(r.Host)
	return cmp.Or(id, r.Header.Get("E2b-Sandbox-Id"))
}

// tokenOf returns a request's access token. The code interpreter sends only the second with some of its calls.
func tokenOf(r *http.Request) string {
	return cmp.Or(r.Header.Get("X-Access-Token"), r.Header.Get(trafficHeader))
}

// holderOf returns the sandbox whose token a request has, if it has not ended.
func (a *API) holderOf(r *http.Request) (*sandbox, error) {
	id := sandboxIDOf(r)
	key, ok := a.seals.open(forSandbox, id, tokenOf(r))
	if !ok {
		return nil, httpauth.Errorf(connect.CodeUnauthenticated, "the access token is not this sandbox's: connect to it again")
	}
	return a.reach(r, key, id)
}

// reach logs in with a key that was sealed for a sandbox, and returns that sandbox.
func (a *API) reach(r *http.Request, key, id string) (*sandbox, error) {
	c, err := a.enterSealed(r, key)
	if err != nil {
		return nil, err
	}
	s, err := c.sandbox(r.Context(), id)
	if connect.CodeOf(err) == connect.CodeNotFound {
		return nil, notRunning()
	} else if err != nil {
		return nil, err
	}
	name, _, _ := r.BasicAuth()
	s.user = cmp.Or(r.URL.Query().Get("username"), name, defaultUser)
	seconds, _ := strconv.Atoi(r.Header.Get("Keepalive-Ping-Interval"))
	s.keepAlive = time.Duration(min(max(cmp.Or(seconds, 50), 1), 90)) * time.Second
	return s, nil
}

func (a *API) byToken(r *http.Request) (*sandbox, error) {
	s, err := a.holderOf(r)
	if err != nil {
		return nil, err
	}
	return s, s.wake(r.Context())
}

// A grantor is a key that has been given a sandbox's token.
type grantor struct{ id, key string }

// grantors returns those of one sandbox, or with "" those of all.
func (a *API) grantors(r *http.Request, id string) (found []grantor, err error) {
	select {
	case a.lookups <- struct{}{}:
		defer func() { <-a.lookups }()
	case <-r.Context().Done():
		return nil, r.Context().Err()
	}
	all, err := a.Directory(r.Context())
	for _, listing := range all {
		if id != "" && listing.Session != id || !isID(listing.Tenant, listing.Session) {
			continue
		}
		for name, sealed := range listing.Annotations {
			if !strings.HasPrefix(name, keyAnnotation) {
				continue
			}
			if key, ok := a.seals.open(forRecord, listing.Session, sealed); ok {
				found = append(found, grantor{listing.Session, key})
			}
		}
	}
	return found, err
}

// isSigned reports whether a request is for a URL that an SDK has signed, with no token of its own.
func isSigned(r *http.Request) bool { return tokenOf(r) == "" && r.URL.Query().Get("signature") != "" }

func (a *API) byTokenOrSignature(r *http.Request) (*sandbox, error) {
	if !isSigned(r) {
		return a.byToken(r)
	}
	query := r.URL.Query()
	// Each part is told from the next by a colon alone, so a path's own must not be taken for that.
	expiry, err := strconv.ParseInt(cmp.Or(query.Get("signature_expiration"), "0"), 10, 64)
	if err != nil || strings.Contains(query.Get("username"), ":") {
		return nil, invalid("the signed URL is malformed")
	}
	if query.Get("signature_expiration") != "" && expiry < time.Now().Unix() {
		return nil, httpauth.Errorf(connect.CodeUnauthenticated, "signature is already expired")
	}
	// With E2B_SANDBOX_URL nothing in the URL names its sandbox, so each is tried.
	candidates, err := a.grantors(r, sandboxIDOf(r))
	if err != nil {
		return nil, err
	}
	for _, g := range candidates {
		if subtle.ConstantTimeCompare([]byte(signature(r, a.seals.seal(forSandbox, g.id, g.key))), []byte(query.Get("signature"))) == 1 {
			s, err := a.reach(r, g.key, g.id)
			if err != nil {
				return nil, err
			}
			s.user = cmp.Or(query.Get("username"), defaultUser) // The signature does not cover a header.
			return s, s.wake(r.Context())
		}
	}
	return nil, httpauth.Errorf(connect.CodeUnauthenticated, "the signature is wrong, or its sandbox has ended")
}

// signature returns what an SDK with a token would have signed a request's URL with.
func signature(r *http.Request, token string) string {
	query, operation := r.URL.Query(), "read"
	if r.Method == http.MethodPost {
		operation = "write"
	}
	parts := []string{query.Get("path"), operation, query.Get("username"), token}
	if expiry := query.Get("signature_expiration"); expiry != "" {
		parts = append(parts, expiry)
	}
	sum := sha256.Sum256([]byte(strings.Join(parts, ":")))
	return "v1_" + base64.RawStdEncoding.EncodeToString(sum[:])
}

// allowSigned lets a page of any origin use a signed URL, which is all the authority that such a request has.
func allowSigned(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if isSigned(r) {
			r.Header.Del("Origin")
			r.Header.Del("Sec-Fetch-Site")
			w.Header().Set("Access-Control-Allow-Origin", "*")
		}
		next.ServeHTTP(w, r)
	})
}

func preflight(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Access-Control-Allow-Headers", "Content-Type, Content-Encoding")
	w.WriteHeader(http.StatusNoContent)
}
