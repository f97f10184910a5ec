package remote

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"strings"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/typescript"
	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

const (
	// maxParts is how many forms of one value are kept.
	maxParts = 16
	// maxExceptionBytes bounds an exception, apart from the results.
	maxExceptionBytes = 1 << 20
)

var mediaType = regexp.MustCompile(`^[a-z0-9][a-z0-9.+_-]{0,62}/[a-z0-9][a-z0-9.+_-]{0,62}$`)

// Turn implements [sandboxes.Session].
func (s *Sandbox) Turn(ctx context.Context, cmd sandboxes.Command) (sandboxes.Outcome, error) {
	t := &turn{resultRoom: sandboxes.MaxResultBytes, exceptionRoom: maxExceptionBytes}
	s.rest.allowed.Store(true)
	exit, err := s.execute(ctx, cmd, t)
	outcome := sandboxes.Outcome{Exit: exit, StateLost: t.stateLost}
	for _, bundle := range t.bundles {
		if _, ok := bundle.Data["text/plain"]; ok {
			outcome.Results = append(outcome.Results, bundle)
		}
	}
	if t.exception != nil {
		text := func(part string) string { return strings.ToValidUTF8(string(t.exception[part]), "\uFFFD") }
		outcome.Error = &sandboxes.Exception{Name: text("name"), Message: text("message"), Traceback: text("traceback")}
	}
	// A sandbox that was destroyed to end the turn must not pass for one that goes on.
	if gone := s.session.Err(); gone != nil && !errors.Is(err, sandboxes.ErrLost) {
		outcome.StateLost, err = true, errors.Join(err, lost(gone))
	}
	return outcome, err
}

// kernelFor names the kernel that can stand in for a language's command, if there is one. Bash has one only on request.
func kernelFor(l sandboxes.Language, shell bool) string {
	if len(l.Run) < 2 || l.Run[len(l.Run)-1] != l.File {
		return ""
	}
	switch program := path.Base(l.Run[0]); {
	case l.Name == "bash" && program == "bash" && shell:
		return wire.Bash
	case l.Name == "python" && strings.HasPrefix(program, "python"):
		return wire.Python
	case (l.Name == "javascript" || l.Name == "typescript") && l.File == "main.js" && program == "node":
		return wire.JavaScript
	}
	return ""
}

// checkTurn refuses what a command asks of a session and its request cannot give.
func checkTurn(cmd sandboxes.Command, run wire.Run) error {
	inShell := run.Cell != nil && run.Cell.Kernel == wire.Bash
	switch {
	case cmd.Concurrent && !run.Turn:
		return fmt.Errorf("%w: only a turn can be concurrent", fs.ErrInvalid)
	case cmd.Shell != "" && !inShell:
		return fmt.Errorf("%w: a named shell takes turns in Bash, with no terminal", fs.ErrInvalid)
	case cmd.Kernel != "" && (run.Cell == nil || inShell):
		return fmt.Errorf("%w: a named kernel takes turns in Python, JavaScript or TypeScript, with no terminal", fs.ErrInvalid)
	case cmd.Restart && run.Cell == nil:
		return fmt.Errorf("%w: only a kernel or a named shell can be restarted", fs.ErrInvalid)
	}
	return nil
}

// A turn gathers bundles. The kernels keep to the limits and tell the program
// so. What breaks them here is dropped, a whole part at a time.
type turn struct {
	bundles                   []sandboxes.Bundle
	exception                 map[string][]byte
	resultRoom, exceptionRoom int
	stateLost                 bool

	// parts is the bundle being filled, room is its allowance, and part is the
	// name that data belongs to. They are zero while something is being dropped.
	parts map[string][]byte
	room  *int
	part  string
}

func (t *turn) add(kind wire.Kind, payload []byte) error {
	switch kind {
	case wire.KindDisplay, wire.KindValue:
		t.parts, t.room, t.part = nil, &t.resultRoom, ""
		if len(t.bundles) < sandboxes.MaxResults {
			t.parts = map[string][]byte{}
			t.bundles = append(t.bundles, sandboxes.Bundle{Main: kind == wire.KindValue, Data: t.parts})
		}
	case wire.KindException:
		t.exception = map[string][]byte{}
		t.parts, t.room, t.part = t.exception, &t.exceptionRoom, ""
	case wire.KindPart:
		t.part = ""
		if t.parts != nil && len(t.parts) < maxParts && (t.room == &t.exceptionRoom || mediaType.Match(payload)) && len(payload) < 128 {
			t.part = string(payload)
			t.parts[t.part] = []byte{}
		}
	case wire.KindData:
		if t.part == "" {
			break
		} else if len(payload) > *t.room {
			delete(t.parts, t.part)
			t.part = ""
			break
		}
		*t.room -= len(payload)
		t.parts[t.part] = append(t.parts[t.part], payload...)
	default:
		return lost(wire.ErrMalformed)
	}
	return nil
}

// reject records that the code is not valid TypeScript. It does nothing for a plain run.
func (t *turn) reject(cause *typescript.Error) {
	if t == nil {
		return
	}
	text := cause.Text
	if len(text) > maxExceptionBytes/2 {
		text = cause.Error()
	}
	message, _, _ := strings.Cut(text, "\n")
	if _, after, ok := strings.Cut(message, "[ERROR] "); ok {
		message = after
	}
	t.exception = map[string][]byte{"name": []byte("SyntaxError"), "message": []byte(message), "traceback": []byte(text)}
}
