// Package simulation runs a whole deployment on a fake clock, to test the rules about
// time and about lost messages. The stages, policy, scanner and NATS server are real,
// with their accounts and permissions. Sandboxes are pretended, and no analyzer runs.
//
// Tests that use it must not be parallel: see [natstest.Run].
package simulation

import (
	"log/slog"
	"testing"

	"github.com/nats-io/nats.go"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/server"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/testutil/natstest"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	"github.com/sluice-run/sluice/internal/testutil/storetest"
	"github.com/sluice-run/sluice/plugins"
	"github.com/sluice-run/sluice/sandboxes"
)

// A Deployment is a NATS server, its clients, and the processes that a test starts on it.
type Deployment struct {
	// Config applies to the processes that start from now on.
	Config config.Config

	// Client acts for the tenant "default". It is nil if the configuration has users.
	Client *sluice.Client
	Admin  *nats.Conn
	// Store reads and writes the streams directly.
	Store *store.Store

	t       *testing.T
	broker  *broker.Server
	dataDir string
	log     *slog.Logger
}

// A Process runs some stages, over a link of its own.
type Process struct {
	*server.Server
	Link *natstest.Link
}

// Run runs a test on a deployment that has no process yet. Changes edit the default configuration.
func Run(t *testing.T, test func(*testing.T, *Deployment), changes ...func(*config.Config)) {
	t.Helper()
	natstest.Run(t, func(t *testing.T) {
		d := &Deployment{Config: config.Default(), t: t, dataDir: t.TempDir(), log: storetest.Log(t)}
		d.Config.Dispatch.Templates = t.TempDir()
		for _, change := range changes {
			change(&d.Config)
		}
		d.startNATS()
		d.SetRules("")
		test(t, d)
	})
}

func (d *Deployment) startNATS() {
	t := d.t
	var err error
	d.broker, err = broker.Start(broker.Options{Config: d.Config, DataDir: d.dataDir, Log: d.log})
	d.check(err)
	t.Cleanup(d.broker.Close)

	owner, err := d.broker.Connect(broker.Owner)
	d.check(err)
	t.Cleanup(owner.Close)
	d.check(store.Create(t.Context(), owner, store.Layout{Memory: true}))
	d.Store, err = store.Open(t.Context(), owner)
	d.check(err)
	t.Cleanup(d.Store.Close)

	d.Admin = servertest.Connect(t, d.remote(d.broker), adminapi.Admin)
	if !d.Config.HasUsers() {
		d.Client = d.Login(broker.DefaultTenant)
	}
}

// remote has a URL only so that a process joins the server. Nothing is dialled.
func (d *Deployment) remote(link nats.InProcessConnProvider) broker.Remote {
	return broker.Remote{URL: "nats://127.0.0.1", DataDir: d.dataDir, InProcess: link}
}

// Login returns a client of a tenant. Options may hold a user's name and password.
func (d *Deployment) Login(tenant string, options ...nats.Option) *sluice.Client {
	return sluice.New(d.Connect(options...), tenant)
}

// Connect returns a client's connection. Options may hold a user's name and password.
func (d *Deployment) Connect(options ...nats.Option) *nats.Conn {
	remote := d.remote(d.broker)
	remote.DataDir = ""
	return servertest.Connect(d.t, remote, "client", options...)
}

// TryLogin logs in and out again.
func (d *Deployment) TryLogin(name, password string) error {
	conn, err := d.broker.ConnectAs(name, password)
	if err == nil {
		conn.Close()
	}
	return err
}

// SetRules makes the default policy live with rules added: see [storetest.SetPolicy].
func (d *Deployment) SetRules(rules string) {
	d.t.Helper()
	storetest.SetPolicy(d.t, d.Store, rules)
}

// StartAll starts a process with every stage.
func (d *Deployment) StartAll(backends ...sandboxes.Backend) Process {
	d.t.Helper()
	return d.Start("all", broker.Stages, backends...)
}

// StartServer starts a process with every stage but dispatch.
func (d *Deployment) StartServer() Process {
	d.t.Helper()
	return d.Start("server", []string{broker.Admission, broker.Analysis, broker.DLP})
}

// StartWorker starts a process with the dispatch stage alone.
func (d *Deployment) StartWorker(name string, backends ...sandboxes.Backend) Process {
	d.t.Helper()
	return d.Start(name, []string{broker.Dispatch}, backends...)
}

// Start starts a process, which drains and stops when the test ends.
func (d *Deployment) Start(name string, stages []string, backends ...sandboxes.Backend) Process {
	t := d.t
	t.Helper()
	host, err := plugins.NewHost(t.Context(), plugins.Config{})
	d.check(err)
	t.Cleanup(host.Close)

	link := natstest.NewLink(t, d.broker)
	options := server.Options{
		Config: d.Config, Stages: stages, Remote: d.remote(link), DataDir: d.dataDir,
		Backends: backends, Host: host, Log: d.log.With("process", name),
	}
	options.Config.Dispatch.Name = name
	running, err := server.Start(t.Context(), options)
	d.check(err)
	t.Cleanup(running.Close)
	return Process{running, link}
}

func (d *Deployment) check(err error) {
	d.t.Helper()
	if err != nil {
		d.t.Fatal(err)
	}
}
