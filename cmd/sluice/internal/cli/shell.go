package cli

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/spf13/cobra"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/cmd/sluice/internal/cli/colour"
	"github.com/sluice-run/sluice/cmd/sluice/internal/cli/exit"
	"github.com/sluice-run/sluice/cmd/sluice/internal/cli/prompt"
	"github.com/sluice-run/sluice/internal/client/foreground"
	"github.com/sluice-run/sluice/internal/request"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
)

type shell struct {
	requestFlags
	target
	outDir   string
	language string
	tty      bool
	caller   foreground.Caller
	out      *printer
}

func shellCommand() *cobra.Command {
	s := new(shell)
	cmd := &cobra.Command{
		Use:   "shell [SESSION]",
		Short: "Work in a session at a prompt",
		Long: `Run what you type as turns of a session. Each passes all four gates. A session that
you name is on the server, and stays when you leave. With no name, one lasts until you
leave, and no server is needed. From a pipe, it exits with 1 if any turn did not succeed.

With --tty it is a terminal into the sandbox, for editors and pagers. What you type is
then recorded, and not analysed. Enter ~ . leaves it, and in a named session it goes on.

` + shellHelp,
		Example: `  sluice shell
  sluice shell --tty --backend gvisor
  sluice shell --lang javascript --backend gvisor
  sluice shell analysis --server nats://127.0.0.1:4222 --out charts`,
		Args: cobra.MaximumNArgs(1),
		RunE: s.run,
	}
	s.addSandboxFlags(cmd.Flags(), "timeout", "env", "secret", "network", "root")
	s.addTargetFlags(cmd.Flags())
	cmd.Flags().StringVarP(&s.language, "lang", "l", "python", "the `LANGUAGE` to begin with")
	cmd.Flags().StringVar(&s.outDir, "out", "", "save pictures in `DIR` (default: a new temporary folder)")
	cmd.Flags().BoolVarP(&s.tty, "tty", "t", false, "run the sandbox's own bash, or the prompt of --lang, on a terminal")
	s.out = &printer{cmd: cmd}
	return cmd
}

func (s *shell) run(cmd *cobra.Command, args []string) error {
	if err := s.complete(); err != nil {
		return err
	}
	s.setLanguage(s.language)
	s.fields.Session = "shell-" + foreground.NewName()
	if len(args) > 0 {
		s.fields.Session = args[0]
		if !s.hasServer() {
			s.URL = defaultListen
		}
	}
	if err := request.CheckName("the session", s.fields.Session); err != nil {
		return err
	}
	client, disconnect, err := s.lastingClient(cmd, s.fields.Backend)
	if err != nil {
		return err
	}
	defer disconnect()
	if len(args) == 0 {
		defer closeSession(client, s.fields.Session)
	}
	if s.tty {
		return s.runOnTerminal(cmd.Context(), cmd, client, len(args) == 0)
	}
	s.caller = foreground.Caller{Client: client, Defaults: &s.fields, Held: announceHold(s.out, s.hasServer())}
	// From here on Ctrl-C ends a turn, and not the shell.
	signal.Notify(make(chan os.Signal, 1), os.Interrupt)
	ctx, stop := signal.NotifyContext(context.WithoutCancel(cmd.Context()), syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	input := prompt.New()
	if !input.Interactive {
		defer context.AfterFunc(cmd.Context(), stop)()
	} else {
		opened, err := s.caller.Must(cmd.Context(), new(sluice.Request))
		if err != nil {
			return err
		}
		s.out.line("Session %s, on %s. Type %%help for help, and Ctrl-D to leave.", opened.Session, opened.Backend)
	}
	return s.loop(ctx, input)
}

func (s *shell) loop(ctx context.Context, input *prompt.Prompt) (status error) {
	for {
		text, err := input.Read(ctx, s.language, func(text string) bool { return prompt.Unfinished(s.classify(text)) })
		if errors.Is(err, io.EOF) && input.Interactive {
			s.out.line("")
		}
		if err == nil {
			turn, stop := signal.NotifyContext(ctx, os.Interrupt)
			err = s.do(turn, text)
			stop()
		} else if !errors.Is(err, io.EOF) && ctx.Err() == nil {
			return err
		}
		switch {
		case ctx.Err() != nil:
			return exit.Status(exitCanceled)
		case errors.Is(err, io.EOF):
			return status
		case err != nil && !errors.As(err, new(exit.Status)):
			s.out.remark("%v", advised(err))
		}
		if err != nil && !input.Interactive {
			status = exit.Status(1)
		}
	}
}

// classify returns the language of what was typed, which is "%" for the shell's own commands, and its code.
func (s *shell) classify(text string) (language, code string) {
	if command, ok := strings.CutPrefix(text, "%"); ok {
		return "%", command
	}
	if command, ok := strings.CutPrefix(text, "!"); ok && s.language != "bash" {
		return "bash", command
	}
	return s.language, text
}

func (s *shell) setLanguage(name string) {
	known, _ := sandboxes.Template{}.Language(name)
	s.language = cmp.Or(known.Name, name)
}

func (s *shell) do(ctx context.Context, text string) error {
	switch language, code := s.classify(text); {
	case !utf8.ValidString(text):
		return errors.New("that is not UTF-8 text: set the terminal to UTF-8, or save the file so")
	case language == "%":
		return s.command(ctx, code)
	case strings.TrimSpace(code) == "":
		return nil
	case strings.TrimSpace(text) == "exit" || strings.TrimSpace(text) == "exit()":
		return io.EOF
	default:
		return s.turn(ctx, &sluice.Request{Language: language, Code: code})
	}
}

// controlSequence matches a terminal's control characters. It tries colour sequences first, which are harmless.
var controlSequence = regexp.MustCompile(`\x1b\[[0-9;]*m|[\x00-\x07\x0b\x0c\x0e-\x1f\x{80}-\x{9f}]`)

// escapeControls escapes the control characters in a program's output. Some make the terminal send a reply, which
// would arrive as input at this prompt.
func escapeControls(output []byte) []byte {
	return controlSequence.ReplaceAllFunc(output, func(match []byte) []byte {
		if len(match) > 2 {
			return match
		}
		return []byte(printable(string(match)))
	})
}

func (s *shell) turn(ctx context.Context, request *sluice.Request) error {
	streams := map[string]*os.File{"stdout": os.Stdout, "stderr": os.Stderr}
	var unended *os.File
	result, err := s.caller.Do(ctx, request, func(event *sluice.Event) error {
		if w, data := streams[event.Stream], event.Data; w != nil && len(data) > 0 {
			unended = nil
			if colour.IsTerminal(w) {
				data = escapeControls(data)
				if data[len(data)-1] != '\n' {
					unended = w
				}
			}
			_, _ = w.Write(data) // A closed pipe ends the shell by its signal.
		}
		return nil
	})
	if unended != nil {
		_, _ = unended.WriteString("\n")
	}
	if err != nil {
		return err
	}
	if result.Status == sluicev1.Status_STATUS_HELD { // Nobody can approve it.
		_, err = s.caller.Cancel(ctx, result.Id)
		return cmp.Or[error](err, exit.Status(1))
	}
	err = showDisplays(context.WithoutCancel(ctx), s.caller.Client, result, s.out, s.pictureDir)
	explain(s.out, result)
	if sessionEnded(result) {
		s.out.remark("type %%reset to begin again with an empty session")
	}
	if result.ExitCode > 0 && result.Error == nil {
		s.out.remark("exit status %d", result.ExitCode)
	}
	if err == nil && result.Status != sluicev1.Status_STATUS_SUCCEEDED {
		return exit.Status(1)
	}
	return err
}

func sessionEnded(result *sluice.Result) bool {
	return slices.ContainsFunc(result.Reasons, func(reason *sluicev1.Reason) bool {
		return reason.Rule == "session-lost" || reason.Rule == "session-expired"
	})
}

func (s *shell) pictureDir() (dir string, err error) {
	if s.outDir == "" {
		s.outDir, err = os.MkdirTemp("", "sluice-pictures-")
	}
	return s.outDir, err
}
