package cli

import (
	"context"
	"time"

	"github.com/spf13/pflag"

	sluice "github.com/sluice-run/sluice/clients/go"
)

// addSandboxFlags adds the flags of `run` that say how a session opens and whom it is for, and those named in more.
func (f *requestFlags) addSandboxFlags(flags *pflag.FlagSet, more ...string) {
	all := pflag.NewFlagSet("", pflag.ContinueOnError)
	f.addFlags(all)
	for _, name := range append([]string{"backend", "template", "memory", "cpus", "user", "label"}, more...) {
		flags.AddFlag(all.Lookup(name))
	}
}

// closeSession ends a session, if there is one, even after a signal.
func closeSession(client *sluice.Client, session string) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	_, _ = client.CloseSession(ctx, session) // If this fails, the session expires by itself.
}
