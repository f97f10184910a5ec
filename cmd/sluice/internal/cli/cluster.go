package cli

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/nats/cluster"
	"github.com/sluice-run/sluice/internal/server/adminapi"
)

func clusterCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "cluster", Short: "Set up NATS servers for Sluice, and manage their logins",
		Example: "  sluice cluster init cluster --nodes nats-0,nats-1,nats-2 --tenant acme",
	}
	cmd.AddCommand(clusterInitCommand(), clusterAddCommand(), clusterRevokeCommand(),
		clusterRotateCommand(), clusterRenewCommand(), clusterListCommand(), clusterReloadCommand())
	return cmd
}

func clusterInitCommand() *cobra.Command {
	var addresses, aliases, tenants []string
	cmd := &cobra.Command{
		Use:   "init DIR",
		Short: "Write the configuration, certificates, keys and logins of a new cluster",
		Long: `Write a folder for each NATS node, with TLS, encryption at rest and synced writes, and
a login for each stage, tenant and operator. With no --nodes, the three nodes are on this machine.`,
		Example: "  sluice cluster init cluster --tenant acme\n" +
			"  sluice cluster init cluster --nodes nats-0,nats-1,nats-2 --tenant acme,globex --approver ada",
		Args: cobra.ExactArgs(1),
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&addresses, "nodes", []string{"127.0.0.1:4222", "127.0.0.1:4223", "127.0.0.1:4224"},
		"each node's `HOST[:PORT[:ROUTE_PORT]]`; the ports default to 4222, and 2000 more")
	flags.StringSliceVar(&aliases, "alias", nil, "a further `HOST` in every node's certificate, such as a load balancer's")
	flags.StringSliceVar(&tenants, "tenant", []string{broker.DefaultTenant}, "the `NAME` of a tenant, and of its first login")
	operators := map[string]*[]string{}
	for _, role := range adminapi.Roles {
		operators[role] = flags.StringSlice(role, nil, "the `NAME` of an "+role)
	}
	out := newPrinter(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		nodes, err := cluster.ParseNodes(addresses, aliases)
		if err != nil {
			return err
		}
		var logins []broker.Login
		for _, tenant := range tenants {
			logins = append(logins, broker.Login{Name: tenant, Tenant: tenant})
		}
		for _, role := range adminapi.Roles {
			for _, name := range *operators[role] {
				logins = append(logins, broker.Login{Name: name, Role: role})
			}
		}
		if err := cluster.Create(args[0], nodes, logins); err != nil {
			return err
		}
		folder, err := cluster.Open(args[0])
		if err != nil {
			return err
		}
		defer folder.Close()
		if err := printLogins(out, folder, folder.Logins); err != nil || out.json {
			return err
		}
		out.line("\nStart each node in its own folder, and then the stages:")
		for _, node := range nodes {
			out.line("  (cd %s && nats-server -c nats.conf)", folder.NodeDir(node))
		}
		remote := folder.Remote()
		out.line("  sluice serve --server %s --ca %s --credentials %s", remote.URL, remote.CAFile, remote.Credentials)
		return nil
	}
	return cmd
}

// forFolder adds the body to a command whose first argument is a cluster's folder, and that reports logins.
func forFolder(cmd *cobra.Command, changed string, act func(folder *cluster.Folder, name string) ([]broker.Login, error)) *cobra.Command {
	out := newPrinter(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		folder, err := cluster.Open(args[0])
		if err != nil {
			return err
		}
		defer folder.Close()
		logins, err := act(folder, cmp.Or(args[1:]...))
		if err != nil {
			return err
		}
		then := "run `sluice cluster reload " + args[0] + "`"
		if len(logins) == 1 && logins[0].Role == broker.System {
			then = "send its nats-server SIGHUP, since `sluice cluster reload` needs this login"
		}
		if changed != "" {
			defer out.remark("not in force yet: copy %s to each node, and %s", filepath.Join(args[0], "nodes", "*", changed), then)
		}
		return printLogins(out, folder, logins)
	}
	return cmd
}

func printLogins(out *printer, folder *cluster.Folder, logins []broker.Login) error {
	type entry struct {
		Name   string `json:"name"`
		Tenant string `json:"tenant,omitempty"`
		Role   string `json:"role"`
		File   string `json:"file,omitempty"`
	}
	entries, rows := []entry{}, [][]string{{"LOGIN", "ROLE", "TENANT", "FILE"}}
	for _, login := range logins {
		e := entry{login.Name, login.Tenant, cmp.Or(login.Role, "client"), folder.LoginFile(login)}
		if _, err := os.Stat(e.File); err != nil { // The file has been moved to its user, or the login was revoked.
			e.File = ""
		}
		entries = append(entries, e)
		rows = append(rows, []string{e.Name, e.Role, e.Tenant, e.File})
	}
	return out.report(entries, func() {
		if len(logins) > 0 {
			out.table(rows)
		}
	})
}

func clusterAddCommand() *cobra.Command {
	var login broker.Login
	cmd := &cobra.Command{
		Use: "add DIR [LOGIN]", Short: "Add a tenant, one more of its users, or an operator", Args: cobra.RangeArgs(1, 2),
		Example: "  sluice cluster add cluster --tenant globex\n  sluice cluster add cluster build --tenant globex\n" +
			"  sluice cluster add cluster ada+approver --role approver",
	}
	cmd.Flags().StringVar(&login.Tenant, "tenant", "", "the `NAME` of the login's tenant, which is also the default name of the login")
	cmd.Flags().StringVar(&login.Role, "role", "", "the operator's `ROLE`: admin, approver or auditor")
	cmd.MarkFlagsOneRequired("tenant", "role")
	cmd.MarkFlagsMutuallyExclusive("tenant", "role")
	return forFolder(cmd, "accounts.conf", func(folder *cluster.Folder, name string) ([]broker.Login, error) {
		login.Name = cmp.Or(name, login.Tenant)
		return []broker.Login{login}, folder.Add(login)
	})
}

func clusterRevokeCommand() *cobra.Command {
	var tenant string
	cmd := &cobra.Command{
		Use: "revoke DIR [LOGIN]", Short: "Remove a login, or all those of a tenant", Args: cobra.RangeArgs(1, 2),
		Long: "Remove a login, or all those of a tenant. Their connections end at the next reload.\n" +
			"Work that was accepted goes on, unless `sluice halt` stops it.",
		Example: "  sluice cluster revoke cluster --tenant globex\n  sluice cluster revoke cluster ada+approver",
	}
	cmd.Flags().StringVar(&tenant, "tenant", "", "revoke every login of the tenant of this `NAME`")
	return forFolder(cmd, "accounts.conf", func(folder *cluster.Folder, name string) ([]broker.Login, error) {
		switch {
		case (name == "") == (tenant == ""):
			return nil, errors.New("name a login, or give --tenant, but not both")
		case name == "":
			return folder.RevokeTenant(tenant)
		}
		return folder.Revoke(name)
	})
}

func clusterRotateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "rotate DIR LOGIN",
		Short:   "Replace a login's password",
		Example: "  sluice cluster rotate cluster sluice-dispatch",
		Args:    cobra.ExactArgs(2),
	}
	return forFolder(cmd, "accounts.conf", func(folder *cluster.Folder, name string) ([]broker.Login, error) {
		login, err := folder.Rotate(name)
		return []broker.Login{login}, err
	})
}

func clusterRenewCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "renew DIR", Short: "Write new certificates, and accounts with this release's permissions",
		Example: "  sluice cluster renew cluster", Args: cobra.ExactArgs(1),
	}
	return forFolder(cmd, "{accounts.conf,tls.crt,tls.key}", func(folder *cluster.Folder, _ string) ([]broker.Login, error) {
		return nil, errors.Join(folder.WriteAccounts(), folder.Renew())
	})
}

func clusterListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list DIR", Short: "List the logins", Example: "  sluice cluster list cluster", Args: cobra.ExactArgs(1)}
	return forFolder(cmd, "", func(folder *cluster.Folder, _ string) ([]broker.Login, error) { return folder.Logins, nil })
}

func clusterReloadCommand() *cobra.Command {
	var url string
	cmd := &cobra.Command{
		Use: "reload DIR", Short: "Have the nodes read their files again, and check that each has the folder's accounts",
		Example: "  sluice cluster reload cluster", Args: cobra.ExactArgs(1),
	}
	cmd.Flags().StringVar(&url, "server", "", "reach the cluster at this `URL` in place of the nodes' own")
	out := newPrinter(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		folder, err := cluster.Open(args[0])
		if err != nil {
			return err
		}
		defer folder.Close()
		via := folder.Remote()
		via.URL = cmp.Or(url, via.URL)
		if err := folder.Reload(cmd.Context(), via); err != nil {
			return err
		}
		return out.report(folder.Nodes, func() { out.line("the accounts are in force on %s", counted(len(folder.Nodes), "node")) })
	}
	return cmd
}
