//go:build !linux

package local

import (
	"fmt"

	"github.com/sluice-run/sluice/sandboxes"
)

func open(Config) (sandboxes.Backend, error) {
	return nil, fmt.Errorf("%w: local needs Linux: use the docker back end", sandboxes.ErrUnavailable)
}
