package cli

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-run/sluice/internal/audit"
	"github.com/sluice-run/sluice/internal/config"
)

// filterFlags adds the flags that select executions.
func filterFlags(cmd *cobra.Command) *audit.Filter {
	filter, flags := new(audit.Filter), cmd.Flags()
	flags.StringVar(&filter.Tenant, "tenant", "", "only this tenant")
	flags.StringVar(&filter.Caller, "caller", "", "only this caller")
	flags.StringVar(&filter.User, "user", "", "only this user")
	flags.StringVar(&filter.Backend, "backend", "", "only this back end")
	flags.StringToStringVar(&filter.Labels, "label", nil, "only this label: `NAME=VALUE`")
	periodFlags(cmd, &filter.Since, &filter.Until)
	return filter
}

func periodFlags(cmd *cobra.Command, since, until *time.Time) {
	cmd.Flags().Var(moment{since}, "since", "from a date (UTC), an RFC 3339 time, or an age such as 24h or 7d")
	cmd.Flags().Var(moment{until}, "until", "up to, but not including, such a time")
}

// A moment is a flag that holds a time.
type moment struct{ time *time.Time }

func (moment) Type() string   { return "TIME" }
func (moment) String() string { return "" }

func (m moment) Set(text string) error {
	if age, err := config.ParseDuration(text); err == nil {
		*m.time = time.Now().Add(-age)
		return nil
	}
	for _, layout := range []string{time.RFC3339Nano, time.DateOnly, time.DateTime, time.DateTime + "Z07:00"} {
		if parsed, err := time.Parse(layout, text); err == nil {
			*m.time = parsed
			return nil
		}
	}
	return errors.New("write it as 2026-01-31, 2026-01-31T09:00:00Z, or an age such as 24h or 7d")
}
