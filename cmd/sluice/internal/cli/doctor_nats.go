package cli

import (
	"cmp"
	"context"
	"slices"

	"github.com/sluice-run/sluice/cmd/sluice/internal/cli/exit"
	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/nats/cluster"
)

// doctorNATS checks the servers that the stages would run on.
func doctorNATS(ctx context.Context, remote broker.Remote, out *printer) error {
	remote.DataDir = cmp.Or(remote.DataDir, config.DefaultDataDir())
	all := cluster.Diagnose(ctx, remote)
	err := out.report(all, func() {
		var rows [][]string
		for _, d := range all {
			if len(d.Problems) == 0 {
				rows = append(rows, []string{d.Server, "works: NATS " + d.Version + ", which syncs every write"})
			}
			for _, problem := range d.Problems {
				rows = append(rows, []string{d.Server, "problem: " + problem})
			}
			for _, warning := range d.Warnings {
				rows = append(rows, []string{d.Server, "warning: " + warning})
			}
		}
		out.table(rows)
	})
	if err == nil && slices.ContainsFunc(all, func(d cluster.Diagnosis) bool { return len(d.Problems) > 0 }) {
		return exit.Status(1)
	}
	return err
}
