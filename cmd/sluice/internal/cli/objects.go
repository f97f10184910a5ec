package cli

import (
	"context"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	sluice "github.com/sluice-run/sluice/clients/go"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

func objectCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "object", Short: "List and delete uploads and large artifacts",
		Example: "  sluice object list\n  sluice object delete upload-JBSWY3DPEHPK3PXP",
	}
	cmd.AddCommand(
		forClient(&cobra.Command{
			Use: "list", Short: "List a tenant's objects", Example: "  sluice object list", Args: cobra.NoArgs,
		}, listObjects),
		forClient(&cobra.Command{
			Use:     "delete OBJECT...",
			Short:   "Delete objects that no unfinished execution names",
			Example: "  sluice object delete upload-JBSWY3DPEHPK3PXP",
			Args:    cobra.MinimumNArgs(1),
		}, deleteObjects),
	)
	return cmd
}

func listObjects(ctx context.Context, client *sluice.Client, out *printer, _ []string) error {
	all, err := client.Objects(ctx)
	if err != nil {
		return err
	}
	return out.report(&sluicev1.InventoryResponse{Objects: all}, func() {
		if len(all) == 0 {
			out.remark("there are no objects")
			return
		}
		rows := [][]string{{"OBJECT", "SIZE", "STORED", ""}}
		for _, object := range all {
			state := ""
			if !object.Complete {
				state = "incomplete"
			}
			rows = append(rows, []string{object.Name, humanize.IBytes(uint64(object.Size)), whenSet(object.StoredAt), state})
		}
		out.table(rows)
	})
}

func deleteObjects(ctx context.Context, client *sluice.Client, out *printer, names []string) error {
	return forEach(out, names, func(name string) error {
		object, err := client.Delete(ctx, name)
		if err != nil {
			return err
		}
		return out.report(&sluicev1.DeleteResponse{Object: object}, func() { out.line("deleted %s", name) })
	})
}
