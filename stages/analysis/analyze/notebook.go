package analyze

import (
	"github.com/sluice-run/sluice/internal/policy"
	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/plugins"
)

// addCode adds the request's own code. Of a cell with notebook lines, that is the Python that they stand for, and
// the script that it runs or the file that it writes.
func (e *examination) addCode() {
	entry := plugins.File{Path: entryName(e.Request.Language), Language: e.Request.Language, Content: []byte(e.Request.Code), Entry: true}
	cell := request.NotebookCell(e.Request)
	switch {
	case cell == nil:
		e.files = append(e.files, entry)
		return
	case cell.Err != nil:
		e.Unanalyzed = append(e.Unanalyzed, policy.Unanalyzed{
			Kind: "unparsable", Path: entry.Path, Language: entry.Language, Entry: true, Message: cell.Err.Error(),
		})
		return
	}
	entry.Content = []byte(cell.Analyzed())
	e.cell, e.files = cell, append(e.files, entry)
	for _, part := range cell.Parts {
		file := plugins.File{Path: part.Path, Content: []byte(part.Text)}
		if part.Path == "" {
			file.Path, file.Language, file.Entry = entry.Path, "bash", true
		}
		e.files = append(e.files, file)
	}
}

// restoreColumns makes the report on a cell's Python point into the cell as it was written.
func (e *examination) restoreColumns(reports []plugins.FileReport) {
	if e.cell == nil {
		return
	}
	entry := &reports[0]
	for i, f := range entry.Findings {
		entry.Findings[i].Column = e.cell.Column(f.Line, f.Column)
	}
	if entry.Cause != nil {
		cause := *entry.Cause // The original may be in the host's cache.
		cause.Column = e.cell.Column(cause.Line, cause.Column)
		entry.Cause = &cause
	}
}
