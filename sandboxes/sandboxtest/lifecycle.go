package sandboxtest

import (
	"context"
	"strings"

	"github.com/sluice-run/sluice/sandboxes"
)

const hang = "import time; print('started'); time.sleep(9999)"

var lifecycleCases = cases{
	"cancel": func(c check) {
		ctx, cancel := context.WithCancelCause(c.ctx)
		b, cmd := c.start("python"), python(hang)
		cmd.Stdout = onOutput(func() { cancel(errFull) })
		exit, err := b.Run(ctx, cmd)
		c.wantError("Run", err, errFull)
		if exit.TimedOut || exit.PeakMemoryBytes == 0 {
			c.Errorf("got %+v", exit)
		}
		_, err = b.Run(ctx, bash("touch ran"))
		c.wantError("Run with an ended context", err, errFull)
		b.isEmpty()
		b.collects([]string{"ran"})
	},
	"close during a run": func(c check) {
		b, cmd := c.start("python"), python(hang)
		cmd.Stdout = onOutput(func() { go b.Close() })
		_, err := b.Run(c.ctx, cmd)
		c.wantError("Run", err, sandboxes.ErrLost)
		c.must(b.Close())
		c.wantError("WriteFile", b.WriteFile(c.ctx, "a", 0o644, strings.NewReader("")), sandboxes.ErrLost)
	},
	"a start that cannot be": func(c check) {
		spec := c.spec("cobol")
		_, err := c.backend.Start(c.ctx, spec)
		c.wantError("an unknown language", err, sandboxes.ErrUnsupported)

		spec.Language, spec.Template = "", "no-such-template"
		_, err = c.backend.Start(c.ctx, spec)
		c.wantError("an unknown template", err, sandboxes.ErrUnsupported)

		ctx, cancel := context.WithCancel(c.ctx)
		cancel()
		_, err = c.backend.Start(ctx, c.spec(""))
		c.wantError("an ended context", err, context.Canceled)
	},
	"the context bounds only the start": func(c check) {
		ctx, cancel := context.WithCancel(c.ctx)
		brief := c
		brief.ctx = ctx
		b := brief.start("bash")
		cancel()
		b.c = c
		b.prints(bash("echo alive"), "alive\n")
	},
	"a sweep spares the living": func(c check) {
		b := c.start("bash")
		c.must(c.backend.Sweep(c.ctx))
		b.prints(bash("echo alive"), "alive\n")
	},
}
