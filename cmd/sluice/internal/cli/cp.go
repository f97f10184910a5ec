package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/cmd/sluice/internal/cli/colour"
	"github.com/sluice-run/sluice/cmd/sluice/internal/cli/exit"
	"github.com/sluice-run/sluice/cmd/sluice/internal/cli/progress"
	"github.com/sluice-run/sluice/internal/client/filecopy"
	"github.com/sluice-run/sluice/internal/client/foreground"
	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/internal/suggest"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

func cpCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cp SOURCE... DESTINATION",
		Short: "Copy files and folders into or out of a session",
		Long: `Copy files and folders into or out of a session on a server. Write the session's
side as SESSION:PATH, absolute or from its working directory. Copying in opens the
session. A path outside the working directory, and one file while a turn is running,
are copied as by "sluice fs", which waits for no turn.

The sources go inside DESTINATION if there are several, if it ends with "/" or ":",
or if it is a folder on this machine. Otherwise it is their new name. A session's
PATH may have * and ?, and "-" is standard input or output.

Every byte goes in as it is, and a file that is replaced keeps its mode. Source is
analysed. All that comes out passes DLP; copy a masked file back over itself, and
its real values are put back. One file may be 1 GiB, for which a session on local
or docker must be opened with --memory 4g. Links, empty folders and .git folders are
left out. It exits with 1 if a file was withheld.`,
		Example: `  sluice cp sales.csv src analysis:
  sluice cp analysis:out/report.pdf .
  sluice cp 'analysis:charts/*.png' charts/
  tar -cz src | sluice cp - analysis:src.tar.gz`,
		Args: cobra.MinimumNArgs(2),
	}
	var flags requestFlags
	flags.addSandboxFlags(cmd.Flags())
	return forClient(cmd, func(ctx context.Context, client *sluice.Client, out *printer, args []string) error {
		session, inward, paths, err := sides(args)
		flags.fields.Session = session
		if err == nil {
			err = flags.complete()
		}
		if err == nil && !inward { // Or a misspelt name would open an empty session.
			err = mustExist(ctx, client, session)
		}
		if err != nil {
			return err
		}
		caller := foreground.Caller{Client: client, Defaults: &flags.fields, Held: announceHold(out, true)}
		return copyFiles(ctx, caller, out, inward, paths[:len(paths)-1], paths[len(paths)-1])
	})
}

// sides finds the session in cp's arguments, and returns them without it.
func sides(args []string) (session string, inward bool, paths []string, err error) {
	var sessions []string
	for _, arg := range args {
		name, within, ok := strings.Cut(arg, ":")
		if !ok || request.CheckName("", name) != nil {
			name, within = "", arg
		}
		sessions, paths = append(sessions, name), append(paths, within)
	}
	from, to := slices.Compact(sessions[:len(args)-1]), sessions[len(args)-1]
	if len(from) > 1 || (from[0] == "") == (to == "") {
		return "", false, nil, errors.New("either the destination or all the sources must be in one session, " +
			"as in `sluice cp data.csv analysis:`; write a file here whose name has a colon as ./NAME")
	}
	return from[0] + to, to != "", paths, nil
}

func mustExist(ctx context.Context, client *sluice.Client, session string) error {
	names, err := sessionNames(ctx, client)
	if err != nil || slices.Contains(names, session) {
		return err
	}
	if near := suggest.Nearest(session, names); near != "" {
		return fmt.Errorf("there is no session %q: did you mean %q?", session, near)
	}
	return fmt.Errorf("there is no session %q: `sluice session list` shows those that there are", session)
}

func sessionNames(ctx context.Context, client *sluice.Client) (names []string, err error) {
	sessions, err := client.Sessions(ctx)
	for _, session := range sessions {
		names = append(names, session.Name)
	}
	return names, err
}

// copyFiles copies and reports. It also reports what was copied before a failure.
func copyFiles(ctx context.Context, caller foreground.Caller, out *printer, inward bool, sources []string, destination string) (err error) {
	toStdout := !inward && destination == "-"
	if toStdout && out.json {
		return errors.New("the file and --json would both go to standard output: name a file to copy to")
	}
	c, stopBar := filecopy.New(caller), func() {}
	if colour.IsTerminal(os.Stderr) && !toStdout {
		bar := progress.Start(os.Stderr)
		c.Meter, stopBar = bar, bar.Stop
	}
	within := len(sources) > 1 || destination == "" || strings.HasSuffix(destination, "/") ||
		path.Clean(filecopy.Relative(destination)) == "."
	for i := 0; i < len(sources) && err == nil; i++ {
		if inward {
			err = copyIn(ctx, c, sources[i], destination, within)
		} else {
			err = copyOut(ctx, c, sources[i], destination, within)
		}
	}
	stopBar()
	if err != nil && len(c.Files) == 0 {
		return err
	}
	if c.Opened {
		out.remark("opened the session %s", caller.Defaults.Session)
	}
	remarkOnLosses(out, c.Report)
	if !toStdout {
		err = errors.Join(err, out.report(c.Report, func() {
			out.line("copied %s, %s", counted(len(c.Files), "file"), humanize.IBytes(uint64(c.Bytes)))
		}))
	}
	if err == nil && len(c.Withheld) > 0 {
		return exit.Status(1)
	}
	return err
}

func remarkOnLosses(out *printer, report filecopy.Report) {
	for _, name := range sortedKeys(report.Withheld) {
		out.remark("%s was withheld: %s", name, report.Withheld[name])
	}
	if len(report.Masked) > 0 {
		out.remark("DLP masked or withheld data of class %s, so the copy is not exact", strings.Join(report.Masked, ", "))
	}
	for _, warning := range report.Warnings {
		out.remark("warning: %s", warning)
	}
	if n := len(report.Skipped); n > 0 {
		out.remark("left out %s, such as %s: links and .git folders are not copied, so pack them with tar or `git bundle`",
			counted(n, "path"), report.Skipped[0])
	}
}

func copyIn(ctx context.Context, c *filecopy.Copy, source, destination string, within bool) error {
	if source == "-" {
		if within {
			return errors.New("standard input needs a name in the session, as in `sluice cp - analysis:data.csv`")
		}
		if filecopy.Outside(destination) {
			return c.PutStream(ctx, os.Stdin, destination)
		}
		return c.Stream(ctx, os.Stdin, destination)
	}
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	absolute, err := filepath.Abs(source)
	if err != nil {
		return err
	}
	if within && filepath.Base(source) != "." { // As with cp, "folder/." is what is in the folder.
		destination = path.Join(destination, filepath.Base(absolute))
	}
	from, name := os.DirFS(filepath.Dir(absolute)), filepath.Base(absolute)
	if filecopy.Outside(destination) {
		return c.Put(ctx, from, name, destination)
	}
	if info.Mode().IsRegular() && c.IsBusy(ctx) {
		if err := c.Put(ctx, from, name, destination); !filecopy.HasRule(err, "needs-approval") {
			return err
		}
	}
	return c.In(ctx, from, name, destination)
}

func copyOut(ctx context.Context, c *filecopy.Copy, source, destination string, within bool) error {
	direct := !filecopy.IsGlob(source) && (filecopy.Outside(source) || c.IsBusy(ctx) && c.IsFile(ctx, source))
	if destination == "-" && direct {
		return c.Fetch(ctx, source, func(artifact *sluicev1.Artifact) error {
			if why := artifact.GetWithheld(); why != "" {
				return fmt.Errorf("%s was withheld: %s", artifact.Path, why)
			}
			return c.Read(ctx, artifact, os.Stdout)
		})
	}
	if destination == "-" {
		artifact, err := c.One(ctx, source)
		if err != nil {
			return err
		}
		return c.Read(ctx, artifact, os.Stdout)
	}
	folder, name := filepath.Dir(destination), filepath.Base(destination)
	if info, err := os.Stat(destination); filecopy.IsGlob(source) {
		folder, name = destination, "."
	} else if within || (err == nil && info.IsDir()) {
		folder, name = destination, path.Base(filecopy.Relative(source))
	}
	root, err := makeRoot(folder)
	if err != nil {
		return err
	}
	defer root.Close()
	if direct {
		return c.Get(ctx, source, root, name)
	}
	return c.Out(ctx, source, root, name)
}

func makeRoot(folder string) (*os.Root, error) {
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return nil, err
	}
	return os.OpenRoot(folder)
}
