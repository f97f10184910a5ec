package request

import (
	"errors"
	"slices"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes/notebook"
)

var kernelLanguages = []string{"python", "javascript", "typescript"}

// kernel checks the fields that choose a session's kernel, or restart a kernel or a shell.
func kernel(r *sluicev1.Request) error {
	if r.Kernel != "" {
		if err := CheckName("kernel", r.Kernel); err != nil {
			return err
		}
	}
	if r.Restart && r.Shell != "" && r.Language == "" {
		r.Language = "bash"
	}
	isCell := slices.Contains(kernelLanguages, r.Language) && len(r.Command) == 0 && r.Terminal == nil && r.Shell == ""
	switch {
	case r.Kernel == "" && !r.Restart:
		return cells(r)
	case r.Session == "":
		return errors.New("kernel and restart need a session: name one")
	case r.Kernel != "" && (!isCell || r.Code == "" && !r.Restart):
		return errors.New("kernel needs the language python, javascript or typescript, with code or restart, and no shell or terminal")
	case !isCell && (r.Shell == "" || r.Language != "bash"):
		return errors.New("restart needs a shell, or the language of a kernel: python, javascript or typescript")
	}
	return nil
}

// NotebookCell returns a request's code as its kernel will get it, or nil if it has no notebook lines or is no cell.
func NotebookCell(r *sluicev1.Request) *notebook.Cell {
	if r.Language != "python" || r.Terminal != nil || r.Session == "" && !r.Rich {
		return nil
	}
	return notebook.Parse(r.Code)
}

// cells makes a cell of Python code that has notebook lines, which could not run otherwise.
func cells(r *sluicev1.Request) error {
	if r.Language != "python" || r.Terminal == nil && (r.Session != "" || r.Rich) || notebook.Parse(r.Code) == nil {
		return nil
	}
	if r.Terminal != nil {
		return errors.New(`code: a terminal has no kernel, so its Python cannot start indented or have "!" and "%" lines`)
	}
	r.Rich = true
	return nil
}
