// Package dockerfile builds a root file system from a Dockerfile, with no Docker engine. BuildKit's parser reads the
// file. Commands run in a sandbox, and whatever comes out of one goes through package rootfs.
package dockerfile

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"github.com/sluice-run/sluice/internal/textfile"
)

// Limits on a Dockerfile.
const (
	MaxBytes  = 1 << 20
	maxStages = 100
)

// A File is a Dockerfile that has nothing in it which a build would refuse outright.
type File struct {
	stages []instructions.Stage
	// globals are the ARG lines before the first FROM.
	globals []instructions.ArgCommand
	escape  rune
}

// A lineError is the failure of one instruction.
type lineError struct {
	line int
	error
}

func (e *lineError) Error() string { return fmt.Sprintf("line %d: %v", e.line, e.error) }
func (e *lineError) Unwrap() error { return e.error }

// at gives an error a line, unless it has one.
func at(location []parser.Range, err error) error {
	if _, placed := errors.AsType[*lineError](err); err == nil || placed {
		return err
	}
	return &lineError{lineOf(location), err}
}

func lineOf(location []parser.Range) int {
	if len(location) == 0 {
		return 1
	}
	return max(location[0].Start.Line, 1)
}

var standardSyntax = regexp.MustCompile(`^(docker\.io/)?docker/dockerfile(-upstream)?([:@]|$)`)

// Parse reads a Dockerfile.
func Parse(text []byte) (*File, error) {
	if len(text) > MaxBytes {
		return nil, fmt.Errorf("over %d MiB long", MaxBytes>>20)
	}
	text = textfile.Clean(text)
	if syntax, _, location, found := parser.DetectSyntax(text); found && !standardSyntax.MatchString(syntax) {
		return nil, at(location, fmt.Errorf("the syntax %q is not supported: only Docker's own is", syntax))
	}
	parsed, err := parser.Parse(bytes.NewReader(text))
	if err != nil && strings.Contains(err.Error(), "unterminated heredoc") {
		err = fmt.Errorf("%w: its last line must hold the name alone, with no space around it", err)
	}
	if located, ok := errors.AsType[*parser.LocationError](err); ok && len(located.Locations) > 0 {
		return nil, at(located.Locations[0], err)
	} else if err != nil {
		return nil, err
	}
	f := &File{escape: parsed.EscapeToken}
	for _, node := range parsed.AST.Children {
		if err := f.add(node); err != nil {
			return nil, at(node.Location(), err)
		}
	}
	if len(f.stages) == 0 {
		return nil, errors.New("it has no FROM line")
	}
	return f, nil
}

func (f *File) add(node *parser.Node) error {
	instruction, err := instructions.ParseInstruction(node)
	if err != nil {
		return err
	}
	if err := checkSupported(node); err != nil {
		return err
	}
	arg, isArg := instruction.(*instructions.ArgCommand)
	switch instruction := instruction.(type) {
	case *instructions.Stage:
		if _, taken := instructions.HasStage(f.stages, instruction.Name); taken && instruction.Name != "" {
			return fmt.Errorf("an earlier stage is also named %s", instruction.Name)
		}
		if len(f.stages) == maxStages {
			return fmt.Errorf("more than %d stages", maxStages)
		}
		f.stages = append(f.stages, *instruction)
	case instructions.Command:
		switch {
		case len(f.stages) > 0:
			f.stages[len(f.stages)-1].AddCommand(instruction)
		case isArg:
			f.globals = append(f.globals, *arg)
		default:
			return errors.New("only ARG may come before the first FROM")
		}
	}
	return nil
}

// supportedFlags lists, by instruction, the flags that a build acts on. --link only changes how Docker caches.
var supportedFlags = map[string][]string{
	"FROM": {"platform"}, "COPY": {"from", "chown", "chmod", "link"}, "ADD": {"chown", "chmod", "link"},
}

// advice says what to write in place of a flag that is refused.
var advice = map[string]string{
	"mount":   "COPY the files in, and remove them afterwards. Every file of a template is readable, so keep secrets out",
	"network": "a build reaches the package indexes, and the hosts that the command's --network names",
	"exclude": "list the files in .dockerignore",
	"parents": "COPY each folder to its own place",
}

func checkSupported(node *parser.Node) error {
	name := strings.ToUpper(node.Value)
	if name == "ONBUILD" {
		return errors.New("ONBUILD is not supported: write the instruction in the Dockerfile that needs it")
	}
	if name == "HEALTHCHECK" { // All of it is reported as having no effect.
		return nil
	}
	for _, flag := range node.Flags {
		key, value, _ := strings.Cut(strings.TrimPrefix(flag, "--"), "=")
		isCache := key == "mount" && slices.Contains(strings.Split(value, ","), "type=cache") && !strings.Contains(value, "from=")
		if isCache || flag == "--network=default" || flag == "--" || slices.Contains(supportedFlags[name], key) {
			continue
		}
		if advice[key] != "" {
			return fmt.Errorf("%s %.100s is not supported: %s", name, flag, advice[key])
		}
		return fmt.Errorf("%s %.100s is not supported", name, flag)
	}
	return nil
}
