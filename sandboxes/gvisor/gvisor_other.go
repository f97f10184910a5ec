//go:build !linux

package gvisor

import (
	"fmt"

	"github.com/sluice-run/sluice/sandboxes"
)

func open(Config) (sandboxes.Backend, error) {
	return nil, fmt.Errorf("%w: gvisor needs Linux: use the docker back end", sandboxes.ErrUnavailable)
}
