package rest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
)

// An Error is a reply that is not a success. It wraps what [Client.Classify]
// made of it, or else a [sandboxes.RateLimitError] for status 429 and
// [sandboxes.ErrUnavailable] for the rest.
type Error struct {
	Status int
	Header http.Header
	// Body is the start of the reply, and Message the explanation found in it.
	Body    []byte
	Message string
	// RetryAfter comes from any header that begins with Retry-After.
	RetryAfter time.Duration

	call    string
	meaning error
}

func (e *Error) Error() string {
	text := fmt.Sprintf("%v: %s gave status %d", e.meaning, e.call, e.Status)
	switch {
	case e.Status == http.StatusUnauthorized:
		// Providers quote parts of a wrong key.
		return text + ": the key was not accepted"
	case e.Message == "":
		return text
	}
	return fmt.Sprintf("%s: %.300q", text, e.Message)
}

func (e *Error) Unwrap() error { return e.meaning }

// Status returns the HTTP status behind an error, or zero.
func Status(err error) int {
	if refusal, ok := errors.AsType[*Error](err); ok {
		return refusal.Status
	}
	return 0
}

func (c Client) refusal(r Request, response *http.Response) *Error {
	defer response.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(response.Body, 16<<10)) // the status says enough
	body = []byte(c.scrub(string(body)))
	e := &Error{
		Status: response.StatusCode, Header: response.Header, Body: body, Message: c.scrub(message(body)),
		RetryAfter: retryAfter(response.Header), call: r.Method + " " + r.Path, meaning: sandboxes.ErrUnavailable,
	}
	if e.Status == http.StatusTooManyRequests {
		e.meaning = &sandboxes.RateLimitError{RetryAfter: e.RetryAfter}
	}
	if c.Classify != nil {
		e.meaning = cmp.Or(c.Classify(e), e.meaning)
	}
	return e
}

// unreachable does not wrap its cause, so that one attempt's timeout is not taken for the caller's.
func (c Client) unreachable(r Request, cause error) error {
	if failed, ok := errors.AsType[*url.Error](cause); ok {
		cause = failed.Err
	}
	return fmt.Errorf("%w: %s %s: %s", sandboxes.ErrUnavailable, r.Method, r.Path, c.scrub(cause.Error()))
}

func (c Client) scrub(text string) string {
	for _, secret := range c.Secrets {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "[REDACTED:key]")
		}
	}
	return text
}

// message finds the explanation in {"message"}, {"error"} or {"error": {"message"}}.
func message(body []byte) string {
	var reply struct {
		Message string
		Error   json.RawMessage
	}
	_ = json.Unmarshal(body, &reply) // a proxy's page has none
	if reply.Message == "" && len(reply.Error) > 0 && json.Unmarshal(reply.Error, &reply.Message) != nil {
		_ = json.Unmarshal(reply.Error, &reply)
	}
	return reply.Message
}

// retryAfter reads seconds or a date, and caps the result at an hour.
func retryAfter(header http.Header) (longest time.Duration) {
	for name, values := range header {
		if !strings.HasPrefix(name, "Retry-After") {
			continue
		}
		if seconds, err := strconv.ParseFloat(values[0], 64); err == nil && seconds > 0 {
			longest = max(longest, time.Duration(min(seconds, 3600)*float64(time.Second)))
		} else if date, err := http.ParseTime(values[0]); err == nil {
			longest = max(longest, time.Until(date))
		}
	}
	return min(longest, time.Hour)
}
