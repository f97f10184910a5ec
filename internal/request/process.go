package request

import (
	"cmp"
	"errors"
	"fmt"
	"path"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

const (
	maxCwd = 4095
	// maxTerminalSide bounds a terminal's rows, and its columns.
	maxTerminalSide = 2000
)

// Lasts reports whether a request is of a kind that is meant to run for long, as a server or a terminal is.
func Lasts(r *sluicev1.Request) bool { return r.Concurrent || r.Terminal != nil }

// running checks the fields that say where and how the program runs.
func running(r *sluicev1.Request) error {
	if err := text("cwd", r.Cwd, maxCwd); err != nil {
		return err
	}
	if r.Cwd != "" {
		r.Cwd = path.Clean(r.Cwd)
	}
	if t := r.Terminal; t != nil {
		t.Rows, t.Cols, r.StdinOpen = cmp.Or(t.Rows, 24), cmp.Or(t.Cols, 80), true
		if err := CheckWindow("terminal.", t.Rows, t.Cols); err != nil {
			return err
		}
	}
	if r.Shell != "" {
		if err := CheckName("shell", r.Shell); err != nil {
			return err
		}
	}
	hasProgram := r.Code != "" || len(r.Command) > 0
	switch {
	case r.Session == "" && r.Concurrent:
		return errors.New("concurrent needs a session: name one")
	case r.Session == "" && r.Shell != "":
		return errors.New("shell needs a session: name one")
	case !hasProgram && (r.StdinOpen || r.Cwd != "" && !r.Restart):
		return errors.New("cwd, stdin_open and terminal need code or a command")
	case r.Shell != "" && (len(r.Command) > 0 || r.Code != "" && r.Language != "bash" || !hasProgram && !r.Restart):
		return errors.New(`shell needs code whose language is "bash"`)
	case r.Terminal != nil && (r.Shell != "" || r.Kernel != ""):
		return errors.New("a terminal runs a program of its own, so it cannot be used with shell or kernel: leave one out")
	case r.Concurrent && r.Snapshot != "":
		return errors.New("a concurrent turn cannot save a snapshot, since later turns change the session: ask for it in a turn of its own")
	case r.StdinOpen && r.Retry:
		return errors.New("retry cannot be used with stdin_open or terminal, whose input cannot be given again: leave it out")
	}
	return nil
}

// CheckWindow checks the size of a terminal. The prefix goes before the name of a field.
func CheckWindow(prefix string, rows, cols int32) error {
	for i, side := range []int32{rows, cols} {
		if side < 1 || side > maxTerminalSide {
			return fmt.Errorf("%s%s is %d, and must be from 1 to %d", prefix, []string{"rows", "cols"}[i], side, maxTerminalSide)
		}
	}
	return nil
}
