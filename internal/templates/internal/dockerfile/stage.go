package dockerfile

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"github.com/sluice-run/sluice/sandboxes"
)

// defaultPath is Docker's, for an image that sets none.
const defaultPath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// ownFolders are those that every sandbox gets empty, whatever its template has there.
var ownFolders = []string{"/tmp", sandboxes.WorkDir, sandboxes.HomeDir}

// A stage is the state of a build between two instructions.
type stage struct {
	*build
	Image
	number int
	args   map[string]string
	// runs says that the files go into a sandbox, which machine is once it has started. Tree is then out of date.
	runs    bool
	machine *machine
	// location is the instruction in progress, and uses holds the last that named each of ownFolders, USER or WORKDIR.
	location []parser.Range
	uses     map[string][]parser.Range
}

func (s *stage) close() {
	if s.machine != nil {
		_ = s.machine.box.Close() // The back end removes what is left when it is closed.
		s.machine = nil
	}
}

// variables returns what $NAME means. As in Docker, ENV wins over ARG.
func (s *stage) variables() []string {
	return slices.Concat([]string{defaultPath}, pairs(s.args), s.Env)
}

// abs resolves a path of the image.
func (s *stage) abs(name string) string {
	if !path.IsAbs(name) {
		name = path.Join("/", s.WorkDir, name)
	}
	name = path.Clean(name)
	for _, dir := range ownFolders {
		if strings.HasPrefix(name+"/", dir+"/") {
			s.uses[dir] = s.location
		}
	}
	return name
}

func (s *stage) do(ctx context.Context, command instructions.Command) error {
	// A stage can be built twice, so its instructions are never expanded in place.
	expand := s.expander(s.variables(), false)
	switch c := command.(type) {
	case *instructions.ArgCommand:
		return s.declare(c, s.args, slices.Concat([]string{defaultPath}, s.Env))
	case *instructions.EnvCommand:
		return s.setEnv(slices.Clone(c.Env), expand)
	case *instructions.ShellCommand:
		s.Shell = c.Shell
	case *instructions.UserCommand:
		user, err := expand(c.User)
		s.User, s.uses["USER"] = user, s.location
		return err
	case *instructions.WorkdirCommand:
		dir, err := expand(c.Path)
		if err != nil {
			return err
		}
		return s.setWorkDir(ctx, dir)
	case *instructions.RunCommand:
		return s.runLine(ctx, c)
	case *instructions.CopyCommand:
		return s.copy(ctx, transfer{SourcesAndDest: c.SourcesAndDest, from: c.From, owner: c.Chown, mode: c.Chmod})
	case *instructions.AddCommand:
		return s.copy(ctx, transfer{SourcesAndDest: c.SourcesAndDest, owner: c.Chown, mode: c.Chmod, isAdd: true})
	default:
		name := strings.ToUpper(command.Name())
		s.warn(s.location, "%s has no effect: %s", name, cmp.Or(noEffect[name], "a template holds only files and variables"))
	}
	return nil
}

var noEffect = map[string]string{
	"CMD":        "each request says what runs",
	"ENTRYPOINT": "each request says what runs",
	"EXPOSE":     "a request names its ports in expose",
	"VOLUME":     "a request names its volumes",
}

func (s *stage) setEnv(values instructions.KeyValuePairs, expand instructions.SingleWordExpander) error {
	if err := (&instructions.EnvCommand{Env: values}).Expand(expand); err != nil {
		return err
	}
	for _, pair := range values {
		if pair.Key == "" || strings.ContainsAny(pair.Key, "=\x00") || strings.ContainsRune(pair.Value, 0) {
			return fmt.Errorf("%q cannot be an environment variable", pair.Key)
		}
		s.Env = slices.DeleteFunc(s.Env, func(old string) bool { return strings.HasPrefix(old, pair.Key+"=") })
		s.Env = append(s.Env, pair.String())
		if pair.Key == "HOME" {
			s.uses["HOME"] = s.location
		}
	}
	return nil
}

func (s *stage) setWorkDir(ctx context.Context, dir string) error {
	s.WorkDir, s.uses["WORKDIR"] = s.abs(dir), s.location
	files, err := s.files(ctx)
	if err != nil {
		return err
	}
	return files.makeFolder(ctx, s.WorkDir, s.User)
}

// files returns where the stage's files are.
func (s *stage) files(ctx context.Context) (destination, error) {
	if !s.runs && s.machine == nil {
		return treeFiles{s.Tree}, nil
	}
	return s.started(ctx)
}

func (s *stage) started(ctx context.Context) (_ *machine, err error) {
	if s.machine == nil {
		s.machine, err = startMachine(ctx, s.Options, s.Tree)
	}
	return s.machine, err
}

func (s *stage) runLine(ctx context.Context, c *instructions.RunCommand) error {
	if slices.Contains(c.FlagsUsed, "mount") {
		s.warn(s.location, "--mount=type=cache has no effect: what the command puts there stays in the template")
	}
	m, err := s.started(ctx)
	if err != nil {
		return err
	}
	args := c.CmdLine
	if c.PrependShell {
		shell := s.Shell
		if len(shell) == 0 {
			shell = []string{"/bin/sh", "-c"}
		}
		script, isProgram := scriptOf(c)
		args = slices.Concat(shell, []string{script})
		if isProgram {
			if args, err = m.saveProgram(ctx, script); err != nil {
				return err
			}
		}
	}
	return m.runAs(ctx, s.User, cmp.Or(s.WorkDir, "/"), s.variables(), args)
}

// scriptOf returns the text of a RUN line with its here-documents, and whether that starts with a "#!" line of its own.
func scriptOf(c *instructions.RunCommand) (script string, isProgram bool) {
	script = strings.Join(c.CmdLine, " ")
	if whole, _ := parser.ParseHeredoc(script); whole != nil && len(c.Files) == 1 {
		if script = c.Files[0].Data; c.Files[0].Chomp {
			script = parser.ChompHeredocContent(script)
		}
		return script, strings.HasPrefix(script, "#!")
	}
	for _, file := range c.Files {
		script += "\n" + file.Data + file.Name
	}
	return script, false
}

// reportWhatIsLeftOut warns of what the last stage has that no template can.
func (s *stage) reportWhatIsLeftOut() {
	for _, dir := range []string{sandboxes.WorkDir, sandboxes.HomeDir, "/tmp"} {
		location, named := s.uses[dir]
		if !named {
			location = s.stages[s.number].Location
		}
		if names := s.Tree.List(dir); len(names) > 0 && (named || dir != "/tmp") {
			s.warn(location, "the files in %s, such as %q, are left out: every sandbox gets that folder empty, so put them under /opt",
				dir, names[0])
		}
	}
	if location, set := s.uses["USER"]; set {
		s.warn(location, "USER counts only for the build: programs run as the sandbox's own user")
	}
	if location, set := s.uses["WORKDIR"]; set && s.WorkDir != sandboxes.WorkDir {
		s.warn(location, "WORKDIR counts only for the build: programs start in %s, unless a request has a cwd", sandboxes.WorkDir)
	}
	if location, set := s.uses["HOME"]; set {
		s.warn(location, "HOME counts only for the build: a program's is %s", sandboxes.HomeDir)
	}
}
