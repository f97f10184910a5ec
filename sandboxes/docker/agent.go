package docker

import (
	"crypto/sha256"

	"github.com/sluice-run/sluice/sandboxes/internal/agentfile"
	"github.com/sluice-run/sluice/sandboxes/internal/remote"
)

// agentPath is where the agent is in an image.
const agentPath = "/.sluice-agent"

type agent struct {
	program []byte
	sum     [sha256.Size]byte
}

// findAgent prefers a build named for the engine's platform, which is how a
// client on macOS keeps one for Linux.
func findAgent(path, arch string) (string, error) {
	if file, ok := remote.FindProgram(path, "sluice-agent-linux-"+arch); ok {
		return file, nil
	}
	return remote.FindAgent(path)
}

func readAgent(file, arch string) (agent, error) {
	program, err := agentfile.Read(file, arch)
	return agent{program, sha256.Sum256(program)}, err
}
