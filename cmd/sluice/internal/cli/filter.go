package cli

import (
	"errors"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-run/sluice/internal/config"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
)

// filterFlags adds the flags that select executions.
func filterFlags(cmd *cobra.Command) *adminv1.Filter {
	filter, flags := new(adminv1.Filter), cmd.Flags()
	flags.StringVar(&filter.Tenant, "tenant", "", "only this tenant")
	flags.StringVar(&filter.Caller, "caller", "", "only this caller")
	flags.StringVar(&filter.User, "user", "", "only this user")
	flags.StringVar(&filter.Session, "session", "", "only this session")
	flags.StringVar(&filter.Backend, "backend", "", "only this back end")
	flags.StringToStringVar(&filter.Labels, "label", nil, "only this label: `NAME=VALUE`")
	periodFlags(cmd, &filter.Since, &filter.Until)
	return filter
}

func periodFlags(cmd *cobra.Command, since, until **timestamppb.Timestamp) {
	cmd.Flags().Var(timeFlag{since}, "since", "from a date (UTC), an RFC 3339 time, or an age such as 24h or 7d")
	cmd.Flags().Var(timeFlag{until}, "until", "up to, but not including, such a time")
}

// A timeFlag is a flag that holds a time.
type timeFlag struct{ time **timestamppb.Timestamp }

func (timeFlag) Type() string   { return "TIME" }
func (timeFlag) String() string { return "" }

func (m timeFlag) Set(text string) error {
	if age, err := config.ParseDuration(text); err == nil {
		*m.time = timestamppb.New(time.Now().Add(-age))
		return nil
	}
	for _, layout := range []string{time.RFC3339Nano, time.DateOnly, time.DateTime, time.DateTime + "Z07:00"} {
		if parsed, err := time.Parse(layout, text); err == nil {
			*m.time = timestamppb.New(parsed)
			return nil
		}
	}
	return errors.New("write it as 2026-01-31, 2026-01-31T09:00:00Z, or an age such as 24h or 7d")
}
