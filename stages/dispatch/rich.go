package dispatch

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
)

const (
	toDisplay    = "display"
	maxTraceback = 32 << 10
	// maxForms bounds the forms of one display that are kept.
	maxForms = 16
)

// usualTypes need no scan. The sandbox chose any other, letter by letter.
var usualTypes = []string{
	"text/plain", "text/html", "text/markdown", "text/latex", "application/json", "image/png", "image/jpeg",
	"image/svg+xml",
}

// cell runs a command as a notebook would, and keeps the rich results for [run.show].
func (r *run) cell(ctx context.Context, command sandboxes.Command) (sandboxes.Exit, error) {
	box, ok := r.box.(sandboxes.Session)
	if !ok {
		return sandboxes.Exit{}, fmt.Errorf("rich results are %w", sandboxes.ErrUnsupported)
	}
	outcome, err := box.Turn(ctx, command)
	r.outcome = outcome
	r.x.Result.StateLost = r.live != nil && (r.x.Result.StateLost || outcome.StateLost)
	return outcome.Exit, err
}

// show passes the rich results through DLP. They count towards the limit on output.
func (r *run) show(ctx context.Context) error {
	result := r.x.Result
	if raised := r.outcome.Error; raised != nil {
		result.Error = &sluicev1.Exception{
			Name:      r.dlp.TextTo(ctx, toDisplay, raised.Name, 256),
			Message:   r.dlp.TextTo(ctx, toDisplay, raised.Message, maxTraceback/4),
			Traceback: r.dlp.TextTo(ctx, toDisplay, raised.Traceback, maxTraceback),
		}
	}
	inline := int64(maxInlineTotal)
	for i, bundle := range r.outcome.Results {
		display := &sluicev1.Display{
			Main: bundle.Main, Data: map[string]string{}, Objects: map[string]string{}, Withheld: map[string]string{},
		}
		types := slices.Sorted(maps.Keys(bundle.Data))
		for _, mediaType := range types[max(len(types)-maxForms, 0):] { // Text sorts last.
			content := bundle.Data[mediaType]
			if !slices.Contains(usualTypes, mediaType) {
				mediaType = r.dlp.Text(ctx, mediaType)
			}
			if sluicev1.IsText(mediaType) {
				content = bytes.ToValidUTF8(content, []byte("\uFFFD"))
			}
			if result.Usage.OutputBytes+int64(len(content)) > result.Grant.OutputBytes {
				display.Withheld[mediaType] = fmt.Sprintf("it would pass the limit of %d bytes of output", result.Grant.OutputBytes)
				continue
			}
			result.Usage.OutputBytes += int64(len(content))
			form := &sluicev1.Artifact{Path: fmt.Sprintf("displays[%d]", i)}
			if err := r.release(ctx, toDisplay, form, bytes.NewReader(content), min(inline, maxInlineFile)); err != nil {
				return err
			}
			inline -= int64(len(form.GetBase64()))
			addForm(display, mediaType, form)
		}
		result.Displays = append(result.Displays, display)
	}
	return nil
}

func addForm(display *sluicev1.Display, mediaType string, form *sluicev1.Artifact) {
	display.Uninspected = display.Uninspected || form.Uninspected
	switch content := form.Content.(type) {
	case *sluicev1.Artifact_Withheld:
		display.Withheld[mediaType] = content.Withheld
	case *sluicev1.Artifact_Object:
		display.Objects[mediaType] = content.Object
	case *sluicev1.Artifact_Base64:
		if sluicev1.IsText(mediaType) {
			display.Data[mediaType] = string(bytes.ToValidUTF8(content.Base64, []byte("\uFFFD")))
		} else {
			display.Data[mediaType] = base64.StdEncoding.EncodeToString(content.Base64)
		}
	}
}
