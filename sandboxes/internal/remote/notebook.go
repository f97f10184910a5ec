package remote

import (
	"fmt"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/notebook"
)

// pythonCell turns a cell's notebook lines into Python. Code that has any is never run as it was written, which is
// not how it was analysed.
func pythonCell(code []byte, hasKernel bool) ([]byte, error) {
	switch cell := notebook.Parse(string(code)); {
	case cell == nil:
		return code, nil
	case hasKernel:
		return cell.Program(), nil
	}
	return nil, fmt.Errorf(`%w: "!" and "%%" lines need a kernel, and this template starts Python in a way that has none`,
		sandboxes.ErrUnsupported)
}
