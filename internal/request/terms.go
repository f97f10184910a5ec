package request

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/sluice-run/sluice/internal/suggest"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// Limits of what a session keeps. Its record is written at every turn.
const (
	maxKeptEnv         = 64 << 10
	maxAnnotations     = 256
	maxAnnotationBytes = 64 << 10
)

var (
	keepable        = []string{"env", "labels", "network"}
	deadlineActions = []string{sluicev1.DeadlineExpire, sluicev1.DeadlineClose, sluicev1.DeadlinePause, sluicev1.DeadlinePauseFiles}
)

// terms checks the fields by which a turn changes its session for the turns that follow.
func terms(r *sluicev1.Request) error {
	given := []bool{r.Deadline != nil, len(r.Keep) > 0, len(r.Annotations) > 0, r.Measure, r.Existing}
	if i := slices.Index(given, true); i >= 0 && r.Session == "" {
		return fmt.Errorf("%s needs a session: name one", []string{"deadline", "keep", "annotations", "measure", "existing"}[i])
	}
	for _, field := range r.Keep {
		if !slices.Contains(keepable, field) {
			return fmt.Errorf("keep: a session cannot keep %s: %s", suggest.Quote(field), suggest.Hint(field, keepable))
		}
	}
	r.Keep = slices.Compact(slices.Sorted(slices.Values(r.Keep)))
	if r.Deadline != nil {
		r.OnDeadline = cmp.Or(r.OnDeadline, sluicev1.DeadlineExpire)
	}
	switch {
	case r.Deadline == nil && r.OnDeadline != "":
		return errors.New("on_deadline needs a deadline")
	case r.Deadline != nil && !slices.Contains(deadlineActions, r.OnDeadline):
		return fmt.Errorf("on_deadline: there is no %s: %s", suggest.Quote(r.OnDeadline), suggest.Hint(r.OnDeadline, deadlineActions))
	case r.Deadline.AsDuration() < 0:
		return errors.New("deadline may not be negative")
	case r.Existing && r.Resume != "":
		return errors.New("existing and resume are both given: resume opens a new session")
	case r.Repo.GetNoCheckout() && r.Repo.Diff:
		return errors.New("repo.diff needs a checkout: leave out repo.no_checkout")
	case slices.Contains(r.Keep, "env") && bytesOf(r.Env) > maxKeptEnv:
		return size("an env to keep", bytesOf(r.Env), maxKeptEnv)
	}
	return CheckAnnotations(r.Annotations)
}

// CheckAnnotations checks those of a request, or all that a session would have.
func CheckAnnotations(annotations map[string]string) error {
	for name := range annotations {
		if name == "" {
			return errors.New("annotations: one has no name")
		}
		if err := text("annotations: a name", name, maxName); err != nil {
			return err
		}
	}
	return cmp.Or(count("annotations", len(annotations), maxAnnotations), size("annotations", bytesOf(annotations), maxAnnotationBytes))
}

func bytesOf(entries map[string]string) (total int) {
	for name, value := range entries {
		total += len(name) + len(value)
	}
	return total
}
