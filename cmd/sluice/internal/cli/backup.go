package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/sluice-run/sluice/cmd/sluice/internal/backup"
	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/store"
)

// cancelOnViolation cancels a command's context when NATS reports a permission violation. The command would
// otherwise wait for a reply that never comes.
func cancelOnViolation(ctx context.Context, role string) (context.Context, nats.Option) {
	ctx, refuse := context.WithCancelCause(ctx)
	return ctx, nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
		if errors.Is(err, nats.ErrPermissionViolation) {
			refuse(fmt.Errorf("this login may not do that: give --credentials with %s", role))
		}
	})
}

func backupCommand() *cobra.Command {
	var s connection
	cmd := &cobra.Command{
		Use: "backup FILE", Short: "Copy every stream of a running server or cluster into a file", Args: cobra.ExactArgs(1),
		Long: `Copy every stream into a new file while the stages run. The file holds every tenant's code
and output, so encrypt it: to public keys of age, or with a passphrase. It holds no password,
and not the audit key.`,
		Example: "  sluice backup monday.zip.age --recipients-file backup.pub\n  sluice backup monday.zip",
	}
	var lock backup.Lock
	cmd.Flags().StringArrayVar(&lock.Recipients, "recipient", nil, "encrypt to this public `KEY` of age (repeatable)")
	cmd.Flags().StringArrayVar(&lock.RecipientFiles, "recipients-file", nil, "encrypt to the public keys in `FILE` (repeatable)")
	cmd.Flags().StringVar(&lock.PassphraseFile, "passphrase-file", "", "encrypt with the passphrase in `FILE`")
	cmd.MarkFlagsMutuallyExclusive("passphrase-file", "recipient")
	cmd.MarkFlagsMutuallyExclusive("passphrase-file", "recipients-file")
	s.addOperatorFlags(cmd.Flags())
	out := newPrinter(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if _, err := os.Lstat(args[0]); err == nil {
			return fmt.Errorf("%s exists, and a backup replaces nothing", args[0])
		}
		if cmd.Flags().Changed("passphrase-file") && lock.PassphraseFile == "" { // A script's variable may be unset.
			return errors.New("--passphrase-file is empty, so the backup would not be encrypted")
		}
		remote := s.remote()
		remote.URL = cmp.Or(remote.URL, defaultListen)
		remote.DataDir = cmp.Or(remote.DataDir, config.DefaultDataDir())
		ctx, watch := cancelOnViolation(cmd.Context(), "backup.login")
		conn, err := remote.Connect(broker.Backup, watch)
		if err != nil {
			return err
		}
		defer conn.Close()
		// Write to a temporary file and rename it, so that a partial backup never has the final name.
		file, err := os.CreateTemp(filepath.Dir(args[0]), ".sluice-backup-*")
		if err != nil {
			return fmt.Errorf("cannot write in %s: %w", filepath.Dir(args[0]), cmp.Or(errors.Unwrap(err), err))
		}
		defer os.Remove(file.Name())
		content, err := lock.Encrypt(file)
		if err != nil {
			return errors.Join(err, file.Close())
		}
		manifest, err := backup.Write(ctx, conn, content)
		if err := errors.Join(cmp.Or(context.Cause(ctx), err), content.Close(), file.Sync(), file.Close()); err != nil {
			return err
		}
		if err := os.Rename(file.Name(), args[0]); err != nil {
			return err
		}
		return reportBackup(out, "copied", manifest, nil)
	}
	return cmd
}

func restoreCommand() *cobra.Command {
	var s connection
	var layout store.Layout
	cmd := &cobra.Command{
		Use: "restore FILE", Short: "Restore a backup into a new data folder, or a new cluster", Args: cobra.ExactArgs(1),
		Long: `Restore a backup where there are no streams yet: into --data, or with --server onto NATS
servers on which no stage has run. Executions that had not ended become "interrupted".`,
		Example: "  sluice restore monday.zip.age --identity backup.key --data restored\n" +
			"  sluice restore monday.zip --server tls://nats-0:4222 --ca cluster/ca.crt --credentials cluster/credentials",
	}
	s.addFlags(cmd.Flags())
	cmd.Flags().StringVar(&s.DataDir, "data", "", "restore into the data folder `DIR`")
	cmd.Flags().IntVar(&layout.Replicas, "replicas", 0, "copies of each stream (default 3 on a cluster)")
	var keys backup.Keys
	cmd.Flags().StringArrayVar(&keys.IdentityFiles, "identity", nil, "decrypt with the private key of age in `FILE` (repeatable)")
	cmd.Flags().StringVar(&keys.PassphraseFile, "passphrase-file", "", "decrypt with the passphrase in `FILE`")
	check := cmd.Flags().Bool("check", false, "only check that the file is whole")
	cmd.MarkFlagsOneRequired("server", "data", "check")
	cmd.MarkFlagsMutuallyExclusive("server", "data", "check")
	out := newPrinter(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		archive, err := backup.Open(args[0], keys)
		if err != nil {
			return err
		}
		defer archive.Close()
		if *check {
			return reportBackup(out, "checked", archive.Manifest, nil)
		}
		connect := s.remote().Connect
		if s.DataDir != "" {
			embedded, err := broker.Start(broker.Options{DataDir: s.DataDir, Log: slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))})
			if err != nil {
				return err
			}
			defer embedded.Close()
			connect = embedded.Connect
		}
		ctx, watch := cancelOnViolation(cmd.Context(), "a folder that has backup.login and admission.login")
		var conns []*nats.Conn
		for _, role := range []string{broker.Backup, broker.Admission} {
			conn, err := connect(role, watch)
			if err != nil {
				return err
			}
			defer conn.Close()
			conns = append(conns, conn)
		}
		interrupted, err := archive.Restore(ctx, conns[0], conns[1], layout)
		if err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		defer out.remark("a backup has no audit key: give the admission stage the old audit.key, or verify exports with both public keys")
		return reportBackup(out, "restored", archive.Manifest, &interrupted)
	}
	return cmd
}

func reportBackup(out *printer, done string, manifest backup.Manifest, interrupted *int) error {
	report := map[string]any{"time": manifest.Time, "streams": len(manifest.Streams)}
	messages := 0
	for _, stream := range manifest.Streams {
		messages += int(stream.State.Msgs)
	}
	report["messages"] = messages
	if interrupted != nil {
		report["interrupted"] = *interrupted
	}
	return out.report(report, func() {
		out.line("%s %s with %s, as of %s",
			done, counted(len(manifest.Streams), "stream"), counted(messages, "message"), when(manifest.Time))
		if interrupted != nil {
			out.line("%s ended as interrupted", counted(*interrupted, "unfinished execution"))
		}
	})
}
