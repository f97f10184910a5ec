package cli

import (
	"context"
	"time"

	"github.com/spf13/pflag"

	sluice "github.com/sluice-run/sluice/clients/go"
)

// addSandboxFlags adds those of `run`'s flags that make sense for every turn of a session.
func (f *requestFlags) addSandboxFlags(flags *pflag.FlagSet, more ...string) {
	all := pflag.NewFlagSet("", pflag.ContinueOnError)
	f.addFlags(all)
	for _, name := range append(more, "backend", "template", "memory", "cpus", "timeout", "env", "secret", "user", "label") {
		flags.AddFlag(all.Lookup(name))
	}
}

// closeSession ends a session, if there is one, even after a signal.
func closeSession(client *sluice.Client, session string) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	_, _ = client.CloseSession(ctx, session) // At worst it expires.
}
