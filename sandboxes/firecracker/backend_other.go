//go:build !linux

package firecracker

import (
	"fmt"

	"github.com/sluice-run/sluice/sandboxes"
)

func open(Config) (sandboxes.Backend, error) {
	return nil, fmt.Errorf("%w: firecracker needs Linux: use the docker back end", sandboxes.ErrUnavailable)
}
