package cluster

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/store"
)

// A Diagnosis is what asking one NATS server showed. Each problem includes its fix.
type Diagnosis struct {
	Server   string   `json:"server"`
	Version  string   `json:"version,omitempty"`
	Problems []string `json:"problems"`
	Warnings []string `json:"warnings"`
}

// Diagnose checks every server of a cluster. Only a login of the system account can see whether they sync, and it
// counts as a problem if that cannot be seen.
func Diagnose(ctx context.Context, remote broker.Remote) []Diagnosis {
	ctx, refused := context.WithCancel(ctx)
	defer refused()
	conn, err := remote.Connect(broker.System, nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) { refused() }))
	if err != nil {
		return []Diagnosis{{Server: remote.Host(), Problems: []string{err.Error()}, Warnings: []string{}}}
	}
	defer conn.Close()
	reports, err := survey(ctx, conn)
	if err != nil {
		d := begin(remote.Host(), conn.ConnectedServerVersion(), conn.MaxPayload(), conn)
		d.Problems = append(d.Problems, "it does not show this login whether it syncs, and by default NATS does not: "+
			"set `sync_interval: always` under `jetstream`, and give --credentials for its system account to confirm it")
		return []Diagnosis{d}
	}
	var all []Diagnosis
	for _, r := range reports {
		d := begin(r.Name, r.Version, r.MaxPayload, conn)
		if (r.Name == r.ID || r.Name == store.EmbeddedName) && len(reports) == 1 {
			d.Server = remote.Host()
		}
		switch {
		case r.JetStream.Config == nil:
			d.Problems = append(d.Problems, "JetStream is off: add a `jetstream` block to its configuration")
		case !r.JetStream.Config.SyncAlways:
			d.Problems = append(d.Problems,
				"it acknowledges before it syncs, so an accepted request can be lost: set `sync_interval: always` under `jetstream`")
		}
		if size := r.JetStream.Meta.Size; len(reports) < size {
			d.Problems = append(d.Problems,
				fmt.Sprintf("only %d of the cluster's %d nodes answer: start the others, or mend their routes", len(reports), size))
		}
		if !r.TLS && !remote.Loopback() {
			d.Warnings = append(d.Warnings, "it does not require TLS, so passwords and code can cross the network in the clear")
		}
		if !r.Certificate.IsZero() && time.Until(r.Certificate) < 60*24*time.Hour {
			d.Warnings = append(d.Warnings,
				"its certificate expires on "+r.Certificate.Format(time.DateOnly)+": `sluice cluster renew` makes new ones")
		}
		all = append(all, d)
	}
	return all
}

// begin starts a diagnosis with the checks that need no special login.
func begin(name, version string, maxPayload int64, conn *nats.Conn) Diagnosis {
	d := Diagnosis{Server: name, Version: version, Problems: []string{}, Warnings: []string{}}
	if err := store.CheckServer(version, maxPayload); err != nil {
		d.Problems = append(d.Problems, err.Error())
	}
	if !conn.AuthRequired() {
		d.Warnings = append(d.Warnings, "it admits clients with no login")
	}
	return d
}
