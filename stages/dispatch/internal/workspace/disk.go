package workspace

import (
	"context"
	"fmt"

	"github.com/sluice-run/sluice/sandboxes"
)

// diskScript prints the kilobytes in the folders that programs write to. Not every kind of sandbox has a disk that df can read.
const diskScript = `du -skxc . "$HOME/" /tmp 2>/dev/null | tail -n 1`

// DiskUsed returns the bytes that the workspace, the home folder and /tmp take up, by the sandbox's word, up to a limit.
// It is zero if the sandbox does not say.
func DiskUsed(ctx context.Context, box sandboxes.Sandbox, limit int64) (int64, error) {
	stdout := &head{}
	if _, err := box.Run(ctx, sandboxes.Command{Args: shell(diskScript), Stdout: stdout}); err != nil {
		return 0, err
	}
	var kilobytes int64
	_, _ = fmt.Sscan(stdout.String(), &kilobytes) // Anything else counts as zero.
	return min(max(kilobytes, 0), limit>>10) << 10, nil
}
