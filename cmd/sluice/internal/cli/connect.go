package cli

import (
	"cmp"
	"context"
	"os"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/internal/server/adminapi"
)

const defaultListen = "127.0.0.1:4222"

// connection holds the flags that say which server to reach, and as whom.
type connection struct {
	broker.Remote
	tenant string
}

func (s *connection) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&s.URL, "server", "", "the `URL` of the NATS server (or SLUICE_SERVER)")
	flags.StringVar(&s.Credentials, "credentials", "",
		"a `FILE` holding NAME:PASSWORD, a NATS .creds file, or a folder of them by role (or SLUICE_CREDENTIALS)")
	flags.StringVar(&s.CAFile, "ca", "", "the `FILE` of the CA that signed the server's certificate (or SLUICE_CA)")
}

func (s *connection) addClientFlags(flags *pflag.FlagSet) {
	s.addFlags(flags)
	flags.StringVar(&s.tenant, "tenant", "", "the tenant's `NAME` (or SLUICE_TENANT; default \"default\")")
}

func (s *connection) addOperatorFlags(flags *pflag.FlagSet) {
	s.addFlags(flags)
	flags.StringVar(&s.DataDir, "data", "",
		"with no other login, act as the administrator of the local server whose data is in `DIR` (or SLUICE_DATA)")
}

// remote fills in the flags from the environment. They are not flag defaults,
// because --help would then print a password.
func (s *connection) remote() broker.Remote {
	r := s.Remote
	r.URL = cmp.Or(r.URL, os.Getenv("SLUICE_SERVER"))
	r.Credentials = cmp.Or(r.Credentials, os.Getenv("SLUICE_CREDENTIALS"))
	r.CAFile = cmp.Or(r.CAFile, os.Getenv("SLUICE_CA"))
	return r
}

func (s *connection) connect(role string) (*nats.Conn, error) {
	r := s.remote()
	r.URL = cmp.Or(r.URL, defaultListen)
	switch role {
	case adminapi.Admin:
		r.DataDir = cmp.Or(r.DataDir, config.DefaultDataDir())
	case "client":
		r.Key = os.Getenv("SLUICE_API_KEY")
	}
	// A shell or an MCP client runs for long, so it keeps reconnecting however long the server is away.
	return r.Connect(role, nats.Name("sluice"), nats.MaxReconnects(-1), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
}

func (s *connection) tenantName() (string, error) {
	tenant := cmp.Or(s.tenant, os.Getenv("SLUICE_TENANT"), broker.DefaultTenant)
	return tenant, request.CheckName("--tenant", tenant)
}

// An action is the body of a command that talks to a server through a client of type C.
type action[C any] func(ctx context.Context, via C, out *printer, args []string) error

// forClient adds the connection flags and the body to a command that a tenant's user runs.
func forClient(cmd *cobra.Command, act action[*sluice.Client]) *cobra.Command {
	var s connection
	s.addClientFlags(cmd.Flags())
	out := newPrinter(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		tenant, err := s.tenantName()
		if err != nil {
			return err
		}
		conn, err := s.connect("client")
		if err != nil {
			return err
		}
		defer conn.Close()
		return act(cmd.Context(), sluice.New(conn, tenant), out, args)
	}
	return cmd
}

// forOperator adds the connection flags and the body to a command that needs an operator's role.
func forOperator(cmd *cobra.Command, act action[*nats.Conn]) *cobra.Command {
	var s connection
	s.addOperatorFlags(cmd.Flags())
	out := newPrinter(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		conn, err := s.connect(adminapi.Admin)
		if err != nil {
			return err
		}
		defer conn.Close()
		return act(cmd.Context(), conn, out, args)
	}
	return cmd
}
