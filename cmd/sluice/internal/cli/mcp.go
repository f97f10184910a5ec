package cli

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	mcpsdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"github.com/sluice-run/sluice/cmd/sluice/internal/cli/colour"
	"github.com/sluice-run/sluice/internal/client/mcp"
)

type mcpFlags struct {
	requestFlags
	target
	readable, writable string
}

func mcpCommand() *cobra.Command {
	m := new(mcpFlags)
	cmd := &cobra.Command{
		Use:   "mcp",
		Short: "Give a model sandboxes as tools, over the Model Context Protocol",
		Long: `Serve MCP on standard input and output, for an MCP client that starts this command.
With no --server, all four gates run in this process.

The model can reach no file of this machine unless you allow a folder. It has sessions
of its own, which close when the client leaves.`,
		Example: `  sluice mcp
  sluice mcp --template data-science --allow-read ~/data --allow-write ~/reports
  sluice mcp --server nats://127.0.0.1:4222 --session analysis --user ada`,
		Args: cobra.NoArgs,
		RunE: m.run,
	}
	flags := cmd.Flags()
	m.addSandboxFlags(flags, "timeout", "env", "secret")
	m.addTargetFlags(flags)
	flags.StringVar(&m.fields.Session, "session", "", "make the server's session of this `NAME` the model's main one, and leave it open")
	flags.StringVar(&m.readable, "allow-read", "", "let the model list `DIR`, and copy from it into its sandbox")
	flags.StringVar(&m.writable, "allow-write", "", "let the model copy from its sandbox into `DIR`, replacing files there")
	return cmd
}

func (m *mcpFlags) run(cmd *cobra.Command, _ []string) (err error) {
	config := mcp.Config{Defaults: &m.fields, Shared: m.hasServer(), Version: version()}
	if m.fields.Session != "" && !config.Shared {
		return errors.New("--session names a session on a server: give --server too")
	}
	if err := m.complete(); err != nil {
		return err
	}
	if config.Readable, err = allowed("--allow-read", m.readable); err != nil {
		return err
	}
	if config.Writable, err = allowed("--allow-write", m.writable); err != nil {
		return err
	}
	client, disconnect, err := m.lastingClient(cmd, m.fields.Backend)
	if err != nil {
		return err
	}
	defer disconnect()
	config.Client = client
	if colour.IsTerminal(os.Stdin) {
		(&printer{cmd: cmd}).remark(
			"waiting for an MCP client on standard input: put this command in the client's configuration, or press Ctrl-C")
	}
	// Otherwise a client that dies would end this process with its sandboxes open.
	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGPIPE, syscall.SIGHUP)
	defer stop()
	return mcp.Serve(ctx, config, new(mcpsdk.StdioTransport))
}

// allowed opens a folder, if one is named, until the process ends. No shell
// reads an MCP client's configuration, so "~" is expanded here.
func allowed(flag, dir string) (root *os.Root, err error) {
	if dir == "" {
		return nil, nil
	}
	if rest, ok := strings.CutPrefix(dir+"/", "~/"); ok {
		dir, err = os.UserHomeDir()
		dir = filepath.Join(dir, rest)
	}
	if err == nil {
		dir, err = filepath.Abs(dir)
	}
	if err == nil {
		root, err = os.OpenRoot(dir)
	}
	if err != nil {
		return nil, fmt.Errorf("%s needs a folder that exists: %w", flag, err)
	}
	return root, nil
}
