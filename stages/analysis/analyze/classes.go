package analyze

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/sluice-run/sluice/internal/cputime"
	"github.com/sluice-run/sluice/internal/policy"
	"github.com/sluice-run/sluice/internal/scan"
	"github.com/sluice-run/sluice/internal/scan/unpack"
)

// maxUnpackTime is the CPU time for opening and scanning the packed files of one request, and as much again for
// its document readers. It is lower than for what leaves a sandbox, since other requests wait for analysis.
const maxUnpackTime = 20 * time.Second

var errOutOfTime = errors.New("the time for unpacking is spent")

// A classifier gathers the classes of data that a request holds.
type classifier struct {
	scanner  *scan.Scanner
	unpacker *unpack.Unpacker
	// categories holds the category of each class that was found.
	categories map[string]string
	// used is the CPU time that files have taken, and unpackLeft what is left for the packed ones.
	used, unpackLeft time.Duration
}

func newClassifier(scanner *scan.Scanner, tenant string) *classifier {
	return &classifier{
		scanner: scanner, unpacker: unpack.New(unpack.Limits{Tenant: tenant, CPU: maxUnpackTime}),
		categories: map[string]string{}, unpackLeft: maxUnpackTime,
	}
}

// file reads a file, and whatever is packed in it. What there is no time to unpack counts as opaque.
func (c *classifier) file(ctx context.Context, path string, content io.Reader) error {
	buffered := bufio.NewReaderSize(content, unpack.SniffLen)
	start, err := buffered.Peek(unpack.SniffLen)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if unpack.IsPlain(start) {
		watch := cputime.Start()
		defer func() { c.used += watch.Stop() }()
		return c.walk(ctx, path, buffered)
	}
	err = errOutOfTime
	if c.unpackLeft > 0 {
		err = c.walkPacked(ctx, path, buffered)
	}
	if errors.Is(err, errOutOfTime) {
		c.categories[policy.Opaque] = policy.Opaque
		return nil
	}
	return err
}

func (c *classifier) walkPacked(ctx context.Context, path string, content io.Reader) error {
	ctx, stop := cputime.WithLimit(ctx, c.unpackLeft, errOutOfTime)
	defer func() {
		used := stop()
		c.used += used
		c.unpackLeft -= used
	}()
	return c.walk(ctx, path, content)
}

func (c *classifier) walk(ctx context.Context, path string, content io.Reader) error {
	return c.unpacker.WalkStream(ctx, path, content, func(part unpack.Part) error {
		if part.Text == nil {
			c.categories[policy.Opaque] = policy.Opaque
			return nil
		}
		return c.text(stoppable{ctx, part.Text})
	})
}

// cpu returns the CPU time that files have taken.
func (c *classifier) cpu() time.Duration { return c.used + c.unpacker.ChildTime() }

// A stoppable reader fails once its context has ended.
type stoppable struct {
	ctx context.Context
	r   io.Reader
}

func (s stoppable) Read(p []byte) (int, error) {
	if s.ctx.Err() != nil {
		return 0, context.Cause(s.ctx)
	}
	return s.r.Read(p)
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
