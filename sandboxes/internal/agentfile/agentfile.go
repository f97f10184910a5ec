// Package agentfile reads sluice-agent for back ends that copy it into an
// image. It imports nothing of Sluice but package sandboxes.
package agentfile

import (
	"bytes"
	"debug/elf"
	"fmt"
	"os"
	"slices"

	"github.com/sluice-run/sluice/sandboxes"
)

// Read returns the program, if it can start in any Linux root file system on a
// processor. A wrong one would only show as a sandbox that dies at once.
func Read(file, arch string) ([]byte, error) {
	program, err := os.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", sandboxes.ErrUnavailable, err)
	}
	machine, known := map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[arch]
	header, err := elf.NewFile(bytes.NewReader(program))
	if err != nil || known && header.Machine != machine ||
		slices.ContainsFunc(header.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return nil, fmt.Errorf("%w: %s is not a static program for linux/%s; "+
			"build one with `CGO_ENABLED=0 GOOS=linux GOARCH=%[3]s go build ./cmd/sluice-agent`",
			sandboxes.ErrUnavailable, file, arch)
	}
	return program, nil
}
