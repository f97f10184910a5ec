package request

import (
	"errors"
	"fmt"
	"slices"
	"time"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

const maxPorts = 16

// turn checks the fields that concern a session.
func turn(r *sluicev1.Request) error {
	for _, field := range []struct{ name, value string }{{"session", r.Session}, {"snapshot", r.Snapshot}, {"resume", r.Resume}} {
		if field.value != "" {
			if err := CheckName(field.name, field.value); err != nil {
				return err
			}
		}
	}
	if r.Session == "" {
		if i := slices.Index([]bool{r.Snapshot != "", r.Resume != "", r.Extend != nil, len(r.Expose) > 0}, true); i >= 0 {
			return fmt.Errorf("%s needs a session: name one", []string{"snapshot", "resume", "extend", "expose"}[i])
		}
		return nil
	}
	for i, port := range r.Expose {
		if port < 1 || port > 65535 {
			return fmt.Errorf("expose[%d] is %d, and a port is from 1 to 65535", i, port)
		}
	}
	r.Expose = slices.Compact(slices.Sorted(slices.Values(r.Expose)))
	switch keepsEnv := slices.Contains(r.Keep, "env"); {
	case r.Retry:
		return errors.New("retry cannot be used in a session, whose state is lost with its worker: leave it out")
	case r.Extend != nil && r.Extend.AsDuration() < time.Second:
		return fmt.Errorf("extend is %s, and the least is 1s", r.Extend.AsDuration())
	case r.Code == "" && len(r.Command) == 0 && (len(r.Args)+len(r.Stdin)+len(r.StdinBase64) > 0 || len(r.Env) > 0 && !keepsEnv):
		return errors.New("args, stdin and env need code or a command")
	}
	return count("expose", len(r.Expose), maxPorts)
}
