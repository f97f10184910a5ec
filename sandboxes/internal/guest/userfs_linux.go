package guest

import (
	"path"
	"strings"

	"github.com/sluice-run/sluice/sandboxes/internal/guest/userfs"
	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// serveFiles answers a file operation, beside whatever else the agent is doing.
func (a *agent) serveFiles(op *operation, request wire.Files) {
	if userfs.Changes(request) {
		defer a.commands.Add(1) // The next save must look at the files again.
		a.changing.Add(1)
		defer a.changing.Add(-1)
		if readAtStart(request.Path) || readAtStart(request.To) {
			a.discard()
		}
	}
	userfs.Serve(request, op.Stream, a.setup.Sudo)
}

// readAtStart reports whether an interpreter that is already waiting may have looked at a path.
func readAtStart(name []byte) bool {
	isPlain := len(name) == 0 || strings.HasPrefix(string(name), wire.WorkDir+"/") || strings.HasPrefix(string(name), "/tmp/")
	return !isPlain || path.Base(string(name)) == "package.json"
}
