package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/client/foreground"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

func volumeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "volume", Short: "Create, fill, list and delete folders that outlive sandboxes",
		Example: "  sluice volume cp sales.csv sales:\n  sluice run --volume sales:data -- wc -l data/sales.csv\n  sluice volume list",
	}
	cmd.AddCommand(
		forClient(&cobra.Command{
			Use: "create VOLUME...", Short: "Make empty volumes", Example: "  sluice volume create sales", Args: cobra.MinimumNArgs(1),
		}, createVolumes),
		forClient(&cobra.Command{
			Use: "list", Short: "List a tenant's volumes", Example: "  sluice volume list", Args: cobra.NoArgs,
		}, listVolumes),
		forClient(&cobra.Command{
			Use: "show VOLUME", Short: "Describe a volume", Example: "  sluice volume show sales", Args: cobra.ExactArgs(1),
		}, showVolume),
		forClient(&cobra.Command{
			Use:     "files VOLUME [FOLDER]",
			Short:   "List the files in a volume",
			Example: "  sluice volume files sales 2026",
			Args:    cobra.RangeArgs(1, 2),
		}, listVolumeFiles),
		volumeCopyCommand(),
		forClient(&cobra.Command{
			Use:     "delete VOLUME...",
			Short:   "Delete volumes and their files",
			Example: "  sluice volume delete sales",
			Args:    cobra.MinimumNArgs(1),
		}, deleteVolumes),
	)
	return cmd
}

// parseMounts reads the values of --volume.
func parseMounts(values []string) (mounts []*sluice.Mount, err error) {
	for _, value := range values {
		parts := strings.Split(value, ":")
		mode := "ro"
		if last := parts[len(parts)-1]; len(parts) > 1 && (last == "ro" || last == "rw") {
			mode, parts = last, parts[:len(parts)-1]
		}
		if len(parts) > 2 || slices.Contains(parts, "") {
			return nil, fmt.Errorf("--volume %q must be NAME[:PATH][:rw], such as sales:/mnt/data:rw", value)
		}
		mounts = append(mounts, &sluice.Mount{Name: parts[0], Path: parts[len(parts)-1], Write: mode == "rw"})
	}
	return mounts, nil
}

func createVolumes(ctx context.Context, client *sluice.Client, out *printer, names []string) error {
	return forEach(out, names, func(name string) error {
		volume, err := client.CreateVolume(ctx, name)
		if err != nil {
			return err
		}
		return out.report(volume, func() { out.line("created %s", name) })
	})
}

func deleteVolumes(ctx context.Context, client *sluice.Client, out *printer, names []string) error {
	return forEach(out, names, func(name string) error {
		volume, err := client.DeleteVolume(ctx, name)
		if err != nil {
			return err
		}
		return out.report(&sluicev1.DropResponse{Volume: volume}, func() { out.line("deleted %s", name) })
	})
}

func listVolumes(ctx context.Context, client *sluice.Client, out *printer, _ []string) error {
	all, err := client.Volumes(ctx)
	if err != nil {
		return err
	}
	return out.report(&sluicev1.VolumesResponse{Volumes: all}, func() {
		if len(all) == 0 {
			out.remark("there are no volumes")
			return
		}
		rows := [][]string{{"VOLUME", "VERSION", "SIZE", "ENTRIES", "COMMITTED", "WRITER"}}
		for _, v := range all {
			rows = append(rows, []string{
				v.Name, strconv.FormatUint(v.Version, 10), humanize.IBytes(uint64(v.Size)), strconv.FormatInt(v.Entries, 10),
				whenSet(v.CommittedAt), writerOf(v),
			})
		}
		out.table(rows)
	})
}

func writerOf(volume *sluicev1.Volume) string {
	switch writer := volume.Writer; {
	case writer == nil:
		return ""
	case writer.Session != "":
		return "session " + writer.Session
	default:
		return "execution " + writer.Id
	}
}

func showVolume(ctx context.Context, client *sluice.Client, out *printer, args []string) error {
	v, err := client.Volume(ctx, args[0])
	if err != nil {
		return err
	}
	return out.report(v, func() {
		out.line("volume     %s", v.Name)
		out.line("version    %d, committed %s", v.Version, cmp.Or(whenSet(v.CommittedAt), "never"))
		out.line("holds      %s in %d files, folders and links", humanize.IBytes(uint64(v.Size)), v.Entries)
		out.line("stored as  %s", humanize.IBytes(uint64(v.Stored)))
		out.line("created    %s by %s", whenSet(v.CreatedAt), v.Caller)
		out.line("writer     %s", cmp.Or(writerOf(v), "none"))
	})
}

func listVolumeFiles(ctx context.Context, client *sluice.Client, out *printer, args []string) error {
	const depth = 64
	folder := path.Join(sluice.VolumePath, path.Join("/", append(args, "")[1]))
	return client.WithVolume(ctx, args[0], false, func(session string) error {
		listed, err := client.Files(session).List(ctx, folder, depth)
		if err != nil {
			return err
		}
		rows := [][]string{{"PATH", "TYPE", "SIZE", "MODIFIED"}}
		for _, entry := range listed.Entries {
			entry.Path = strings.TrimPrefix(entry.Path, sluice.VolumePath+"/")
			size := ""
			if entry.Type == "file" {
				size = humanize.IBytes(uint64(entry.Size))
			}
			rows = append(rows, []string{entry.Path, entry.Type, size, whenSet(entry.ModifiedAt)})
		}
		return out.report(listed, func() { out.table(rows) })
	})
}

func volumeCopyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cp SOURCE... DESTINATION",
		Short: "Copy files and folders into or out of a volume",
		Long: `Copy files and folders into or out of a volume, as "sluice cp" does for a session.
Write the volume's side as VOLUME:PATH. Copying in creates the volume.

The copy passes through a sandbox, and so through policy, analysis and DLP. Each
file is committed whole, and a large folder in several versions.`,
		Example: `  sluice volume cp sales.csv 2026/ sales:
  sluice volume cp reports:q3/summary.pdf .
  sluice volume cp sales:totals.csv - | head`,
		Args: cobra.MinimumNArgs(2),
	}
	var flags requestFlags
	flags.addSandboxFlags(cmd.Flags())
	return forClient(cmd, func(ctx context.Context, client *sluice.Client, out *printer, args []string) error {
		name, inward, paths, err := sides(args)
		if err != nil {
			return errors.New("either the destination or all the sources must be in one volume, " +
				"as in `sluice volume cp data.csv sales:`; write a file here whose name has a colon as ./NAME")
		}
		if err := flags.complete(); err != nil {
			return err
		}
		sources, destination := paths[:len(paths)-1], paths[len(paths)-1]
		if inward {
			destination = inVolume(name, destination)
		}
		for i, source := range sources {
			if !inward {
				sources[i] = inVolume(name, source)
			} else if _, err := os.Stat(source); err != nil && source != "-" { // Or the mistake would leave an empty volume.
				return err
			}
		}
		flags.fields.Session = "volume-" + strings.ToLower(rand.Text())
		flags.fields.Volumes = []*sluice.Mount{{Name: name, Path: name, Write: inward}}
		defer closeSession(client, flags.fields.Session)
		caller := foreground.Caller{Client: client, Defaults: &flags.fields, Held: announceHold(out, true)}
		if _, err := caller.Must(ctx, new(sluice.Request)); err != nil { // Before anything is uploaded.
			return err
		}
		return copyFiles(ctx, caller, out, inward, sources, destination)
	})
}

// inVolume returns a path of a volume as a sandbox has it, with the volume attached under its own name.
func inVolume(volume, name string) string {
	clean := path.Join("/", name)
	if clean != "/" && strings.HasSuffix(name, "/") {
		clean += "/"
	}
	return volume + clean
}

func volumeNames(ctx context.Context, client *sluice.Client) (names []string, err error) {
	volumes, err := client.Volumes(ctx)
	for _, volume := range volumes {
		names = append(names, volume.Name)
	}
	return names, err
}
