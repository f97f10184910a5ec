package cli

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/request"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

func fsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "fs", Short: "Work on a session's files, without waiting for its turns",
		Long: `Work on a session's files, without waiting for its turns. Name a file as SESSION:PATH,
where PATH is absolute or from the working directory. What is written is analysed,
and all that comes out passes DLP.`,
		Example: "  sluice fs ls work:src\n  sluice fs cat work:/etc/os-release\n" +
			"  sluice fs edit work:app.py 'debug = True' 'debug = False'",
	}
	cmd.AddCommand(fsList(), fsStat(), fsCat(), fsWrite(), fsEdit(), fsMkdir(), fsMove(), fsRemove(), fsWatch())
	return cmd
}

// A fileAction gets the session's files, and the arguments with the first one's path in its place.
type fileAction func(ctx context.Context, files sluice.Files, out *printer, args []string) error

func forFiles(use, short, example string, count int, act fileAction) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Example: "  " + example, Args: cobra.ExactArgs(count)}
	root := cmd.Flags().Bool("root", false, "act as root, in a session that has root")
	user := cmd.Flags().String("user", "", "the end user on whose behalf this is done")
	return forClient(cmd, func(ctx context.Context, client *sluice.Client, out *printer, args []string) error {
		session, name, ok := strings.Cut(args[0], ":")
		if !ok || request.CheckName("", session) != nil {
			return fmt.Errorf("%q names no session: write SESSION:PATH, as in `%s`", args[0], example)
		}
		files := client.Files(session)
		files.Root, files.User = *root, *user
		if cmd.Name() == "mv" {
			args[1] = strings.TrimPrefix(args[1], session+":")
		}
		return act(ctx, files, out, append([]string{cmp.Or(name, ".")}, args[1:]...))
	})
}

// reportFiles prints a response, and says what was found, masked or not inspected.
func reportFiles(out *printer, response *sluice.FileResponse, text func()) error {
	if !out.json {
		for _, f := range response.Findings {
			out.remark("%s:%d:%d: %s: %s (%s)", f.Path, f.Line, f.Column, f.Severity, f.Message, f.Rule)
		}
		for _, found := range response.Redactions {
			out.remark("DLP masked %s of class %s in %s", counted(int(found.Count), "value"), found.Class, found.Place)
		}
		for _, warning := range response.Warnings {
			out.remark("warning: %s", warning.Message)
		}
	}
	return out.report(response, text)
}

// sendFiles is an action that sends one request, and says in a line what it did.
func sendFiles(operation string, build func(args []string) *sluice.FileRequest, did func(*sluice.FileResponse) string) fileAction {
	return func(ctx context.Context, files sluice.Files, out *printer, args []string) error {
		response, err := files.Do(ctx, operation, build(args))
		if err != nil {
			return err
		}
		return reportFiles(out, response, func() { out.line("%s", did(response)) })
	}
}

func entryRow(entry *sluicev1.FileEntry, name string) []string {
	kind := map[string]string{"file": "-", "directory": "d", "symlink": "l"}[entry.Type]
	if entry.Type == "symlink" {
		name += " -> " + entry.LinkTarget
	}
	return []string{
		cmp.Or(kind, "?") + fs.FileMode(entry.Mode).Perm().String()[1:], entry.Owner, entry.Group, strconv.FormatInt(entry.Size, 10),
		when(entry.ModifiedAt.AsTime()), strings.NewReplacer("\n", `\n`, "\t", `\t`).Replace(name),
	}
}

func fsList() *cobra.Command {
	var depth int32
	cmd := forFiles("ls SESSION:FOLDER", "List a folder", "sluice fs ls --depth 2 work:src", 1,
		func(ctx context.Context, files sluice.Files, out *printer, args []string) error {
			listing, err := files.List(ctx, args[0], depth)
			if err != nil {
				return err
			}
			return reportFiles(out, listing, func() {
				var rows [][]string
				for _, entry := range listing.Entries {
					rows = append(rows, entryRow(entry, strings.TrimPrefix(entry.Path, strings.TrimSuffix(listing.Entry.Path, "/")+"/")))
				}
				if len(rows) > 0 {
					out.table(rows)
				}
			})
		})
	cmd.Flags().Int32Var(&depth, "depth", 1, "how many levels to descend")
	return cmd
}

func fsStat() *cobra.Command {
	return forFiles("stat SESSION:PATH", "Describe a file, folder or link", "sluice fs stat work:app.py", 1, sendFiles("stat",
		func(args []string) *sluice.FileRequest { return &sluice.FileRequest{Path: args[0]} },
		func(r *sluice.FileResponse) string { return strings.Join(entryRow(r.Entry, r.Entry.Path), "  ") }))
}

func fsCat() *cobra.Command {
	var offset, length int64
	cmd := forFiles("cat SESSION:FILE", "Print a file", "sluice fs cat work:app.py", 1,
		func(ctx context.Context, files sluice.Files, out *printer, args []string) error {
			read, err := files.Do(ctx, "read", &sluice.FileRequest{Path: args[0], Offset: offset, Length: length})
			if err == nil && !out.json {
				err = files.WriteContent(ctx, read, out.stdout())
			}
			if err != nil {
				return err
			}
			return reportFiles(out, read, func() {})
		})
	cmd.Flags().Int64Var(&offset, "offset", 0, "skip this many bytes")
	cmd.Flags().Int64Var(&length, "length", 0, "print at most this many bytes")
	return cmd
}

// An octal is a flag that holds permission bits.
type octal uint32

func (o *octal) String() string { return strconv.FormatUint(uint64(*o), 8) }
func (*octal) Type() string     { return "octal" }

func (o *octal) Set(text string) error {
	bits, err := strconv.ParseUint(text, 8, 9)
	if err != nil {
		return fmt.Errorf("write a mode from 1 to 777, such as 755, not %q", text)
	}
	*o = octal(bits)
	return nil
}

func fsWrite() *cobra.Command {
	var mode octal
	cmd := forFiles("write SESSION:FILE", "Create or replace a file with standard input",
		"sluice fs write work:run.sh --mode 755 <run.sh", 1,
		func(ctx context.Context, files sluice.Files, out *printer, args []string) error {
			response, err := files.Write(ctx, args[0], os.Stdin, fs.FileMode(mode))
			if err != nil {
				return err
			}
			return reportFiles(out, response, func() {
				out.line("wrote %s to %s", counted(int(response.Entry.Size), "byte"), response.Entry.Path)
			})
		})
	cmd.Flags().Var(&mode, "mode", "its permissions; a file that is replaced otherwise keeps its own")
	return cmd
}

func fsEdit() *cobra.Command {
	var all bool
	cmd := forFiles("edit SESSION:FILE OLD NEW", "Replace exact text in a file", "sluice fs edit work:app.py 'port = 80' 'port = 8080'", 3,
		sendFiles("edit",
			func(args []string) *sluice.FileRequest {
				return &sluice.FileRequest{Path: args[0], OldText: args[1], NewText: args[2], All: all}
			},
			func(r *sluice.FileResponse) string {
				return fmt.Sprintf("made %s in %s", counted(int(r.Replaced), "replacement"), r.Entry.Path)
			}))
	cmd.Flags().BoolVar(&all, "all", false, "replace every match; otherwise there must be exactly one")
	return cmd
}

func fsMkdir() *cobra.Command {
	var mode octal
	cmd := forFiles("mkdir SESSION:FOLDER", "Make a folder, and those above it", "sluice fs mkdir work:out/charts", 1, sendFiles("mkdir",
		func(args []string) *sluice.FileRequest { return &sluice.FileRequest{Path: args[0], Mode: uint32(mode)} },
		func(r *sluice.FileResponse) string {
			if !r.Created {
				return r.Entry.Path + " is there already"
			}
			return "made " + r.Entry.Path
		}))
	cmd.Flags().Var(&mode, "mode", "its permissions, if not 755")
	return cmd
}

func fsMove() *cobra.Command {
	return forFiles("mv SESSION:PATH TO", "Rename a file or folder, or move it into TO if that ends with \"/\"",
		"sluice fs mv work:/tmp/report.pdf out/", 2, sendFiles("move",
			func(args []string) *sluice.FileRequest {
				if args[1] == "" || strings.HasSuffix(args[1], "/") {
					args[1] += path.Base(args[0])
				}
				return &sluice.FileRequest{Path: args[0], To: args[1]}
			},
			func(r *sluice.FileResponse) string { return "moved to " + r.Entry.Path }))
}

func fsRemove() *cobra.Command {
	var recursive bool
	cmd := forFiles("rm SESSION:PATH", "Delete a file or folder", "sluice fs rm -r work:build", 1, sendFiles("remove",
		func(args []string) *sluice.FileRequest {
			return &sluice.FileRequest{Path: args[0], Recursive: recursive}
		},
		func(*sluice.FileResponse) string { return "removed" }))
	cmd.Flags().BoolVarP(&recursive, "recursive", "r", false, "delete all that is in the folder too")
	return cmd
}

func fsWatch() *cobra.Command {
	var recursive bool
	cmd := forFiles("watch SESSION:FOLDER", "Print the changes in a folder as they happen", "sluice fs watch -r work:src", 1,
		func(ctx context.Context, files sluice.Files, out *printer, args []string) error {
			watcher, err := files.Watch(ctx, args[0], recursive)
			if err != nil {
				return err
			}
			defer func() {
				closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
				defer cancel()
				_ = watcher.Close(closing) // It expires by itself.
			}()
			out.remark("watching %s", args[0])
			for err == nil {
				var next *sluice.FileResponse
				if next, err = watcher.Next(ctx, time.Minute); err == nil && len(next.Changes) > 0 {
					err = reportFiles(out, next, func() {
						for _, change := range next.Changes {
							out.line("%-8s %s", change.Type, change.Path)
						}
					})
				}
			}
			return err
		})
	cmd.Flags().BoolVarP(&recursive, "recursive", "r", false, "watch the folders below it too")
	return cmd
}
