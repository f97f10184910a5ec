package config

import (
	"fmt"

	"github.com/sluice-run/sluice/internal/preview"
)

// Previews says where the ports of sessions are served.
type Previews struct {
	URL preview.Base `yaml:"url"`
}

func (p Previews) validate() error {
	if err := p.URL.Check(); err != nil && p.URL != "" {
		return fmt.Errorf("previews.url: %w", err)
	}
	return nil
}
