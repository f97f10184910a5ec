package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	sluice "github.com/sluice-run/sluice/clients/go"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// pictures are the forms that are saved as files, best first. HTML and SVG are
// not, since a browser would run their scripts outside any sandbox.
var pictures = [][2]string{{"image/png", "png"}, {"image/jpeg", "jpg"}, {"image/gif", "gif"}}

func hasForm(display *sluicev1.Display, mediaType string) bool {
	return display.Data[mediaType] != "" || display.Objects[mediaType] != ""
}

// showDisplays prints a result's values, and saves its pictures in the folder
// that dir returns, if it returns one.
func showDisplays(ctx context.Context, client *sluice.Client, result *sluice.Result, out *printer, dir func() (string, error)) error {
	for i, display := range result.Displays {
		for _, mediaType := range sortedKeys(display.Withheld) {
			out.remark("a display's %s was withheld: %s", mediaType, display.Withheld[mediaType])
		}
		var content bytes.Buffer
		picture := slices.IndexFunc(pictures, func(form [2]string) bool { return hasForm(display, form[0]) })
		if picture < 0 {
			if hasForm(display, "text/plain") && !out.json {
				if err := client.WriteDisplay(ctx, display, "text/plain", &content); err != nil {
					return err
				}
				out.line("%s", strings.TrimSuffix(content.String(), "\n"))
			}
			continue
		}
		folder, err := dir()
		if err != nil {
			return err
		}
		if folder == "" {
			out.remark("a picture came back: give --out DIR to save it")
			continue
		}
		name := filepath.Join(folder, fmt.Sprintf("display-%d-%d.%s", max(result.Turn, 1), i+1, pictures[picture][1]))
		if err := client.WriteDisplay(ctx, display, pictures[picture][0], &content); err != nil {
			return err
		}
		if err := errors.Join(os.MkdirAll(folder, 0o755), os.WriteFile(name, content.Bytes(), 0o644)); err != nil {
			return err
		}
		out.remark("saved a picture as %s", name)
	}
	return nil
}
