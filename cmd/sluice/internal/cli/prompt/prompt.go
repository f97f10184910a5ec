// Package prompt reads code from a person at a terminal, or from a pipe, one whole piece at a time.
package prompt

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sluice-run/sluice/cmd/sluice/internal/cli/colour"
)

// maxPiece is above the limit of a request's code, so that the server is the one to refuse.
const maxPiece = 2 << 20

var errDiscarded = errors.New("the line was discarded")

// A Prompt reads standard input.
type Prompt struct {
	// Interactive is set if there is a person at the other end.
	Interactive bool
	editor      *term.Terminal
	lines       *bufio.Scanner
}

// New returns a prompt with line editing and history, if the terminal can do those.
func New() *Prompt {
	p := &Prompt{Interactive: term.IsTerminal(int(os.Stdin.Fd()))}
	if !p.Interactive || !colour.IsTerminal(os.Stdout) {
		var input io.Reader = os.Stdin
		if !p.Interactive { // It may be a file with a byte-order mark, in UTF-8 or UTF-16.
			input = transform.NewReader(input, unicode.BOMOverride(transform.Nop))
		}
		p.lines = bufio.NewScanner(input)
		p.lines.Buffer(nil, maxPiece)
		return p
	}
	p.editor = term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{new(keys), os.Stdout}, "")
	p.editor.History = history{p.editor.History}
	p.editor.AutoCompleteCallback = func(line string, at int, key rune) (string, int, bool) {
		const indent = "    "
		return line[:at] + indent + line[at:], at + len(indent), key == '\t'
	}
	return p
}

// Read returns the next lines, up to the one that completes the code. A paste is taken whole. Ctrl-C discards what
// has been typed, and Ctrl-D gives [io.EOF].
func (p *Prompt) Read(ctx context.Context, label string, unfinished func(string) bool) (string, error) {
	if p.editor != nil {
		before, err := term.MakeRaw(int(os.Stdin.Fd()))
		if err != nil {
			return "", err
		}
		defer term.Restore(int(os.Stdin.Fd()), before) //nolint:errcheck // It fails only if the terminal has gone.
		p.editor.SetBracketedPasteMode(true)
		defer p.editor.SetBracketedPasteMode(false)
	}
	// Reading cannot be interrupted, so when ctx ends its goroutine is abandoned.
	var piece string
	read := make(chan error, 1)
	go func() {
		var err error
		piece, err = p.piece(label, unfinished)
		read <- err
	}()
	select {
	case <-ctx.Done():
		return "", ctx.Err()
	case err := <-read:
		return piece, err
	}
}

func (p *Prompt) piece(label string, unfinished func(string) bool) (string, error) {
	var piece strings.Builder
	for shown := label + "> "; ; shown = strings.Repeat(".", len(label)) + "> " {
		line, err := p.line(shown)
		piece.WriteString(line)
		switch {
		case errors.Is(err, errDiscarded):
			return "", nil
		case errors.Is(err, io.EOF) && piece.Len() > 0:
			return piece.String(), nil
		case errors.Is(err, term.ErrPasteIndicator):
		case errors.Is(err, bufio.ErrTooLong):
			return "", fmt.Errorf("a line is longer than %d bytes: send data as a file", maxPiece)
		case err != nil || piece.Len() > maxPiece || !unfinished(piece.String()):
			return piece.String(), err
		}
		piece.WriteByte('\n')
	}
}

func (p *Prompt) line(label string) (string, error) {
	if p.editor == nil {
		if p.Interactive {
			fmt.Fprint(os.Stderr, label)
		}
		if !p.lines.Scan() {
			return "", cmp.Or(p.lines.Err(), io.EOF)
		}
		return p.lines.Text(), nil
	}
	if width, height, err := term.GetSize(int(os.Stdout.Fd())); err == nil && width > 0 {
		_ = p.editor.SetSize(width, height) // A terminal that has gone fails the read as well.
	}
	p.editor.SetPrompt(colour.Bold.For(os.Stdout, label))
	line, err := p.editor.ReadLine()
	if err == nil && strings.HasSuffix(line, discardMark) {
		return "", errDiscarded
	}
	return line, err
}

// discardMark ends a line on which Ctrl-C was pressed. Its last character has no width, and no key.
const discardMark = "^C\u2063"

// keys reads the terminal for the editor, which would take Ctrl-C for the end of input. In place of Ctrl-C the
// editor gets three things: End, discardMark and Enter.
type keys struct{ pending bytes.Buffer }

func (k *keys) Read(into []byte) (int, error) {
	if k.pending.Len() == 0 {
		n, err := os.Stdin.Read(into)
		if n == 0 {
			return 0, err
		}
		k.pending.Write(bytes.ReplaceAll(into[:n], []byte("\x03"), []byte("\x05"+discardMark+"\r")))
	}
	return k.pending.Read(into)
}

// history leaves out empty and discarded lines.
type history struct{ term.History }

func (h history) Add(line string) {
	if strings.TrimSpace(line) != "" && !strings.HasSuffix(line, discardMark) {
		h.History.Add(line)
	}
}
