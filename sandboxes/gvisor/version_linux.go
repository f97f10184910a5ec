package gvisor

import (
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"time"

	"github.com/sluice-run/sluice/sandboxes/internal/launch"
)

const install = "install a current gVisor, as https://gvisor.dev/docs/user_guide/install/ describes"

// oldestWorking is the earliest release that Sluice is tested with.
var oldestWorking = time.Date(2024, time.July, 29, 0, 0, 0, 0, time.UTC)

// maxAge is when a release stops being trusted. gVisor mends only its newest.
const maxAge = 365 * 24 * time.Hour

func (r *runsc) Warnings(ctx context.Context) []string {
	if warning := judge(r.released(ctx), time.Now()); warning != "" {
		return []string{warning}
	}
	return nil
}

func (r *runsc) Advise(err error) error {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	if released := r.released(ctx); !released.IsZero() && released.Before(oldestWorking) {
		return fmt.Errorf("%w; %s", err, judge(released, time.Now()))
	}
	return launch.AdviseUserNamespaces(err)
}

// released returns the date in runsc's version, or zero if there is none.
func (r *runsc) released(ctx context.Context) time.Time {
	out, _ := exec.CommandContext(ctx, r.path, "--version").Output()
	return parseVersion(string(out))
}

// parseVersion reads gVisor's "release-20240729.0" and Debian's "0.0~20240729.0".
func parseVersion(text string) time.Time {
	date, _ := time.Parse("20060102", regexp.MustCompile(`20\d{6}`).FindString(text))
	return date
}

func judge(released, now time.Time) string {
	switch {
	case released.IsZero():
		return "runsc does not say when it was released, so it may lack security fixes: " + install + "."
	case released.Before(oldestWorking):
		return fmt.Sprintf("runsc is from %s, older than any that Sluice is known to work with: %s.",
			released.Format(time.DateOnly), install)
	case now.Sub(released) > maxAge:
		return fmt.Sprintf("runsc is from %s, and lacks over a year of security fixes: %s.", released.Format(time.DateOnly), install)
	}
	return ""
}
