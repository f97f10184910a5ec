package sandboxes

import (
	"fmt"
	"time"
)

// ErrFull means that the back end works, but runs as many sandboxes as it may.
// It is also an [ErrUnavailable].
var ErrFull = fmt.Errorf("%w: it is full", ErrUnavailable)

// A RateLimitError means that the back end works, but wants fewer requests. It
// is also an [ErrUnavailable].
type RateLimitError struct {
	// RetryAfter is how long to stay away. Zero means that it did not say.
	RetryAfter time.Duration
}

func (e *RateLimitError) Error() string {
	if e.RetryAfter == 0 {
		return fmt.Sprintf("%v: it is rate-limited", ErrUnavailable)
	}
	return fmt.Sprintf("%v: it is rate-limited for %v", ErrUnavailable, e.RetryAfter)
}

// Unwrap returns [ErrUnavailable].
func (e *RateLimitError) Unwrap() error { return ErrUnavailable }
