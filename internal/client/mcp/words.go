package mcp

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	_ "image/gif"  // For image.DecodeConfig.
	_ "image/jpeg" // Likewise.
	_ "image/png"  // Likewise.
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	sluice "github.com/sluice-run/sluice/clients/go"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// These keep a reply within what a model's context and its API take.
const (
	maxText      = 20_000
	maxImages    = 8
	maxImage     = 3 << 20
	maxImageSide = 8000
)

// verdict is what Sluice itself has to say of a result.
func verdict(result *sluice.Result) string {
	lines := []string{"status: " + result.Status.Name()}
	add := func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
	if result.ExitCode > 0 {
		lines[0] += fmt.Sprintf(" (exit code %d)", result.ExitCode)
	}
	reasons := result.Reasons
	if result.Status == sluicev1.Status_STATUS_HELD {
		reasons = result.Hold.GetReasons()
	}
	for _, reason := range reasons {
		add("reason: %s", reason.Message)
		if reason.Rule == "session-lost" || reason.Rule == "session-expired" {
			add("note: its files and variables are gone. Call close_session, and the next call begins an empty one")
		}
	}
	switch result.Status { // The reasons name a request's fields, which are not the model's arguments.
	case sluicev1.Status_STATUS_TIMEOUT:
		add("note: raise timeout_seconds, or start long work with start_process")
	case sluicev1.Status_STATUS_OUT_OF_MEMORY:
		add("note: only the user can raise the memory, with --memory or memory_mb")
	}
	if result.RetryAfter != nil {
		add("retry after: %s", result.RetryAfter.AsDuration())
	}
	for _, warning := range result.Warnings {
		add("warning: %s", warning.Message)
	}
	if result.StateLost {
		add("note: the session's variables are gone, and its files are still there")
	}
	if len(result.Redactions) > 0 {
		add("%s", masked(classesOf(result.Redactions)))
	}
	if result.StdoutTail != "" || result.StderrTail != "" {
		add("note: the output is too long, and only its start and its end are shown")
	}
	if why := result.Repo.GetDiffWithheld(); why != "" {
		add("withheld from the diff: %s", why)
	}
	if url := result.Repo.GetPullRequestUrl(); url != "" {
		add("pull request: %s", url)
	}
	for _, preview := range result.Previews {
		add("preview of port %d: %s", preview.Port, preview.Url)
	}
	return strings.Join(lines, "\n")
}

func classesOf(detections []*sluicev1.Detection) (classes []string) {
	for _, detection := range detections {
		classes = append(classes, detection.Class)
	}
	return classes
}

// maxFindings is how many of a written file's findings are shown.
const maxFindings = 10

// remarks returns a line for each thing that Sluice has to say of a file operation, or nothing.
func remarks(reply *sluice.FileResponse) (lines string) {
	for _, warning := range reply.Warnings {
		lines += "\nwarning: " + warning.Message
	}
	if classes := append(classesOf(reply.Redactions), reply.Masked...); len(classes) > 0 {
		lines += "\n" + masked(classes)
	}
	serious := slices.DeleteFunc(slices.Clone(reply.Findings), func(f *sluicev1.Finding) bool {
		return f.Severity != "high" && f.Severity != "critical"
	})
	for _, finding := range serious[:min(len(serious), maxFindings)] {
		lines += fmt.Sprintf("\nfinding (%s) on line %d: %s", finding.Severity, finding.Line, finding.Message)
	}
	if len(serious) > 0 {
		lines += fmt.Sprintf("\nnote: while the file has such findings (%d in all), policy may refuse to run things here", len(serious))
	}
	return lines
}

func masked(classes []string) string {
	classes = slices.Compact(slices.Sorted(slices.Values(classes)))
	return fmt.Sprintf("note: sensitive values were masked or withheld on the way out (%s); the sandbox has the real ones",
		strings.Join(classes, ", "))
}

// section returns text under a heading, cut in its middle if it is long, or nothing if it is empty.
func section(heading, text string) string {
	text = strings.TrimSuffix(text, "\n")
	if strings.TrimSpace(text) == "" {
		return ""
	}
	if runes := []rune(text); len(runes) > maxText {
		text = fmt.Sprintf("%s\n[... %d characters left out ...]\n%s",
			string(runes[:maxText/2]), len(runes)-maxText, string(runes[len(runes)-maxText/2:]))
	}
	return "\n[" + heading + "]\n" + text
}

// streamSection is section for a stream of which a result may hold only the start and the tail.
func streamSection(heading, start, tail string) string {
	if tail == "" {
		return section(heading, start)
	}
	first, last := []rune(start), []rune(strings.TrimSuffix(tail, "\n"))
	total := len(first) + len(last)
	first, last = first[:min(len(first), maxText/2)], last[max(len(last)-maxText/2, 0):]
	leftOut := total - len(first) - len(last)
	return fmt.Sprintf("\n[%s]\n%s\n[... at least %d characters left out ...]\n%s", heading, string(first), leftOut, string(last))
}

// warnings returns a line for each, or nothing.
func warnings(messages []string) (lines string) {
	for _, message := range messages {
		lines += "\nwarning: " + message
	}
	return lines
}

// imageOf goes by the bytes and not by what the sandbox called them, since a
// model's API refuses a whole conversation that holds one bad image.
func imageOf(data []byte) (*mcp.ImageContent, error) {
	size, format, err := image.DecodeConfig(bytes.NewReader(data))
	switch {
	case err != nil:
		return nil, errors.New("it is not a PNG, JPEG or GIF image")
	case len(data) > maxImage || max(size.Width, size.Height) > maxImageSide:
		return nil, fmt.Errorf("the image is %dx%d and %d bytes: make it at most %d pixels a side and %d bytes",
			size.Width, size.Height, len(data), maxImageSide, maxImage)
	}
	return &mcp.ImageContent{MIMEType: "image/" + format, Data: data}, nil
}
