package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	words "mvdan.cc/sh/v3/shell"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/suggest"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

const shellHelp = `An open bracket or string goes on over lines, and a Python block until an empty one.
Ctrl-C interrupts a turn, or discards what you have typed. Pictures are saved as files.

  !COMMAND             run it with bash; each is a new process, so cd does not last
  %lang LANGUAGE       go on in another language, with the same files
  %put PATH [NAME]     copy a file or folder from this machine into the session
  %get PATH [NAME]     copy one out
  %install PACKAGE...  install packages for this language, if policy allows
  %reset               close the session, and begin again with an empty one
  %help, %exit         show this; leave, as Ctrl-D does`

// A shellVerb is one of the shell's own commands.
type shellVerb struct {
	least, most int
	do          func(s *shell, ctx context.Context, args []string) error
}

var shellVerbs = map[string]shellVerb{
	"lang": {1, 1, func(s *shell, _ context.Context, args []string) error { s.setLanguage(args[0]); return nil }},
	"put":  {1, 2, func(s *shell, ctx context.Context, args []string) error { return s.copy(ctx, true, args) }},
	"get":  {1, 2, func(s *shell, ctx context.Context, args []string) error { return s.copy(ctx, false, args) }},
	"install": {1, 100, func(s *shell, ctx context.Context, args []string) error {
		return s.turn(ctx, &sluice.Request{Language: s.language, Packages: args})
	}},
	"reset": {0, 0, (*shell).reset},
	"help":  {0, 0, func(s *shell, _ context.Context, _ []string) error { s.out.line("%s", shellHelp); return nil }},
	"exit":  {0, 0, func(*shell, context.Context, []string) error { return io.EOF }},
}

func (s *shell) command(ctx context.Context, line string) error {
	args, err := words.Fields(line, os.Getenv) // This expands quotes, ~ and variables, and runs no commands.
	if err != nil || len(args) == 0 {
		return fmt.Errorf("cannot read %s as a command: see %%help", suggest.Quote("%"+line))
	}
	verb, ok := shellVerbs[args[0]]
	switch n := len(args) - 1; {
	case !ok:
		return fmt.Errorf("there is no %%%s: %s", args[0], suggest.Hint(args[0], sortedKeys(shellVerbs)))
	case n < verb.least || n > verb.most:
		return fmt.Errorf("%%%s does not take %s: see %%help", args[0], counted(n, "argument"))
	}
	return verb.do(s, ctx, args[1:])
}

func (s *shell) copy(ctx context.Context, inward bool, args []string) error {
	args = append(args, ".")
	if inward && args[0] == "-" {
		args[0] = "./-" // "-" would mean standard input, which the prompt is using.
	}
	return copyFiles(ctx, s.caller, s.out, inward, args[:1], args[1])
}

func (s *shell) reset(ctx context.Context, _ []string) error {
	_, err := s.caller.CloseSession(ctx, s.fields.Session)
	if refusal, ok := errors.AsType[*sluice.Refusal](err); ok && refusal.Status == sluicev1.Status_STATUS_NOT_FOUND {
		return nil
	}
	return err
}
