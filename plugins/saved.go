package plugins

import (
	"bytes"
	"context"
	"slices"

	"github.com/sluice-run/sluice/plugins/scripts"
)

// asSaved analyses a file as its interpreter will read it. Python and Node pass
// over a byte-order mark and take CRLF for a line end, so analyzers get neither.
// To a shell both are text, so a script that has them is analysed in both forms.
func (a analysis) asSaved(ctx context.Context, file File, isCommand bool) FileReport {
	if isCommand || file.Language == "" || len(file.Content) > scripts.MaxFileSize {
		return a.file(ctx, file, 0, isCommand)
	}
	normal := file
	normal.Content = scripts.Normalize(file.Content)
	report := a.file(ctx, normal, 0, false)
	if file.Language != "bash" || bytes.Equal(normal.Content, file.Content) {
		return report
	}
	if bytes.Contains(file.Content, []byte("<<")) {
		// A carriage return decides where a here-document ends, and parsers overlook one at the end of a line.
		file.Content = bytes.ReplaceAll(file.Content, []byte("\r"), []byte("_"))
	}
	report.merge(a.file(ctx, file, 0, false))
	return report
}

// merge adds what another reading of the same file found.
func (r *FileReport) merge(other FileReport) {
	known := map[Finding]bool{}
	for _, f := range r.Findings {
		known[Finding{Rule: f.Rule, Line: f.Line}] = true
	}
	for _, f := range other.Findings {
		if !known[Finding{Rule: f.Rule, Line: f.Line}] {
			r.Findings = append(r.Findings, f)
		}
	}
	r.Capabilities = append(r.Capabilities, other.Capabilities...)
	r.Imports = append(r.Imports, slices.DeleteFunc(other.Imports, func(i Import) bool { return slices.Contains(r.Imports, i) })...)
	r.Packages = append(r.Packages, slices.DeleteFunc(other.Packages, func(p Package) bool { return slices.Contains(r.Packages, p) })...)
	if other.Cause != nil {
		r.fail(other.Cause)
	}
}
