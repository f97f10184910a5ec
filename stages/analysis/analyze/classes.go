package analyze

import (
	"cmp"
	"context"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/sluice-run/sluice/internal/policy"
	"github.com/sluice-run/sluice/internal/scan"
	"github.com/sluice-run/sluice/internal/scan/unpack"
)

// maxUnpackTime is lower than for what leaves a sandbox, since other requests wait for analysis.
const maxUnpackTime = 20 * time.Second

// A classifier gathers the classes of data that a request holds.
type classifier struct {
	scanner *scan.Scanner
	// categories holds the category of each class that was found.
	categories map[string]string
	// file reads a file, and whatever is packed in it.
	file func(path string, content io.Reader) error
}

func newClassifier(ctx context.Context, scanner *scan.Scanner) *classifier {
	c := &classifier{scanner: scanner, categories: map[string]string{}}
	visit := func(part unpack.Part) error {
		if part.Text == nil {
			c.categories[policy.Opaque] = policy.Opaque
			return nil
		}
		return c.text(part.Text)
	}
	unpacker := unpack.New(unpack.Limits{CPU: maxUnpackTime})
	c.file = func(path string, content io.Reader) error { return unpacker.WalkStream(ctx, path, content, visit) }
	return c
}

func (c *classifier) text(content io.Reader) error {
	w := c.scanner.NewWriter(io.Discard, scan.Options{}, func(finding scan.Finding) {
		if finding.Category != scan.Marker {
			c.categories[finding.Class] = finding.Category
		}
	})
	_, err := io.Copy(w, content)
	return cmp.Or(err, w.Close())
}

func (c *classifier) found() (classes []policy.Class) {
	for _, class := range slices.Sorted(maps.Keys(c.categories)) {
		classes = append(classes, policy.Class{Class: class, Category: c.categories[class]})
	}
	return classes
}
