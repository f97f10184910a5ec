// Package interactive joins this process's standard input and terminal to a program that runs in a sandbox.
package interactive

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/term"

	sluice "github.com/sluice-run/sluice/clients/go"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// maxSide is the most rows or columns that the server takes.
const maxSide = 2000

// Size returns the size of the terminal that shows the output. With none it is empty, and the server chooses.
func Size() *sluicev1.Terminal {
	cols, rows, err := term.GetSize(int(os.Stdout.Fd()))
	if err != nil {
		return new(sluicev1.Terminal)
	}
	return &sluicev1.Terminal{Rows: int32(min(rows, maxSide)), Cols: int32(min(cols, maxSide))}
}

// A Link carries input to one execution, and shows its standard output.
type Link struct {
	Client *sluice.Client
	ID     string
	Stdout io.Writer
	// Input passes standard input on, and EndInput its end too.
	Input, EndInput bool
	// Terminal says that the program has one.
	Terminal bool
	// Leave is called when the user asks to leave or their terminal hangs up, with nil, or when input cannot be sent.
	Leave func(error)

	mu      sync.Mutex
	screen  screen
	restore *term.State
	closed  bool
}

// Start begins to pass input and sizes on, until ctx ends. The program should be running.
func (l *Link) Start(ctx context.Context) (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return nil
	}
	var input io.Reader = os.Stdin
	if l.Terminal && l.Input && term.IsTerminal(0) {
		if l.restore, err = term.MakeRaw(0); err != nil {
			return err
		}
		input = &keyboard{from: os.Stdin}
	}
	if l.Terminal && term.IsTerminal(1) {
		signals := make(chan os.Signal, 2)
		signal.Notify(signals, syscall.SIGWINCH, syscall.SIGHUP)
		go l.followSize(ctx, signals)
	}
	if l.Input {
		go l.send(ctx, input)
	}
	return nil
}

func (l *Link) followSize(ctx context.Context, signals chan os.Signal) {
	defer signal.Stop(signals)
	for {
		if size := Size(); size.Rows > 0 && size.Cols > 0 {
			_ = l.Client.Resize(ctx, l.ID, size.Rows, size.Cols) // The program has ended, or keeps its old size.
		}
		select {
		case <-ctx.Done():
			return
		case received := <-signals:
			if received == syscall.SIGHUP {
				l.Leave(nil)
				return
			}
		}
	}
}

func (l *Link) send(ctx context.Context, input io.Reader) {
	_, err := io.Copy(Input(ctx, l.Client, l.ID), input)
	if err == nil && l.EndInput {
		err = l.Client.CloseInput(ctx, l.ID)
	}
	switch {
	case errors.Is(err, errLeft):
		l.Leave(nil)
	case err != nil && ctx.Err() == nil && !unwanted(err):
		l.Leave(err)
	}
}

// unwanted reports that input came too late, which a program is free to make so.
func unwanted(err error) bool {
	refused, ok := errors.AsType[*sluice.Refusal](err)
	return ok && slices.ContainsFunc(refused.Reasons, func(r *sluicev1.Reason) bool { return r.Rule == "ended" || r.Rule == "input-closed" })
}

// Input returns a writer to an execution's standard input.
func Input(ctx context.Context, client *sluice.Client, id string) io.Writer {
	return sender(func(data []byte) error { return client.Input(ctx, id, data) })
}

type sender func([]byte) error

func (send sender) Write(data []byte) (int, error) {
	if err := send(data); err != nil {
		return 0, err
	}
	return len(data), nil
}

// Show writes a piece of the program's standard output. Past says that it was written before this link was made.
func (l *Link) Show(data []byte, past bool) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return nil
	}
	if l.Terminal && term.IsTerminal(1) {
		data = l.screen.filter(data, past)
	}
	_, err := l.Stdout.Write(data)
	return err
}

// Close leaves the terminal as it was found.
func (l *Link) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return
	}
	l.closed = true
	// These fail only if the terminal is gone.
	if reset := l.screen.reset(); len(reset) > 0 {
		_, _ = l.Stdout.Write(reset)
	}
	if l.restore != nil {
		_ = term.Restore(0, l.restore)
	}
}
