package cli

import (
	"context"
	"fmt"

	"google.golang.org/protobuf/types/known/durationpb"

	sluice "github.com/sluice-run/sluice/clients/go"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/proto/wire"
)

func setDeadline(ctx context.Context, client *sluice.Client, out *printer, args []string) error {
	r := &sluice.Request{}
	if err := wire.JSON.Unmarshal(fmt.Appendf(nil, `{"session":%q,"deadline":%q}`, args[0], args[1]), r); err != nil {
		return err
	}
	r.OnDeadline = append(args, sluicev1.DeadlineExpire)[2]
	return turnOfExisting(ctx, client, out, r, func(*sluice.Result) {
		out.line("%s will %s in %s", r.Session, r.OnDeadline, r.Deadline.AsDuration())
	})
}

func pauseSessions(ctx context.Context, client *sluice.Client, out *printer, names []string) error {
	return forEach(out, names, func(name string) error {
		r := &sluice.Request{Session: name, Existing: true, Deadline: durationpb.New(0), OnDeadline: sluicev1.DeadlinePause}
		if err := quietTurn(ctx, client, out, r, func(*sluice.Result) { out.line("pausing %s", name) }); err != nil {
			return err
		}
		return client.AwaitPause(ctx, name)
	})
}

func showMetrics(ctx context.Context, client *sluice.Client, out *printer, args []string) error {
	return turnOfExisting(ctx, client, out, &sluice.Request{Session: args[0], Measure: true}, func(result *sluice.Result) {
		m := result.Metrics
		out.line("CPUs %.2f, memory %d of %d MB, disk %d of %d MB",
			m.Cpus, m.MemoryBytes>>20, m.MemoryLimitBytes>>20, m.DiskBytes>>20, m.DiskLimitBytes>>20)
	})
}
