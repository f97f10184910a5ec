package dockerfile

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"github.com/sluice-run/sluice/internal/templates/internal/rootfs"
	"github.com/sluice-run/sluice/sandboxes"
)

// An Image is a root file system with what a build needs of its configuration.
type Image struct {
	Tree          *rootfs.Tree
	Env           []string
	User, WorkDir string
	Shell         []string
	// Languages are those of the template that it started from.
	Languages []sandboxes.Language
}

// Options are all that a build uses besides the Dockerfile.
type Options struct {
	// Context is the folder that COPY reads, and Ignore the patterns of its .dockerignore.
	Context string
	Ignore  []string
	// Args are the values of ARG lines. Target names the stage to build, and empty means the last.
	Args   map[string]string
	Target string
	// Base fills an empty tree with the template or image of a name.
	Base func(ctx context.Context, name string, tree *rootfs.Tree) (Image, error)
	// Start returns a sandbox with root on a tree's files, and the variables that lead its programs to the gateway.
	Start func(ctx context.Context, tree *rootfs.Tree) (box Sandbox, env []string, err error)
	// Log takes each step, its output, and the warnings.
	Log io.Writer
}

type build struct {
	*File
	Options
	// empty is the tree that all others are copies of, so that they share its disk space.
	empty *rootfs.Tree
	// globals holds the values of the ARG lines before the first FROM, and declared the name of every ARG line so far.
	globals  map[string]string
	declared map[string]bool
	// built holds the finished stages by number, and images what has been fetched by name.
	built  map[int]*stage
	images map[string]Image
}

// Build builds the target stage, and the stages that it needs. The image's tree is valid until the given one, which
// must be empty, is closed.
func (f *File) Build(ctx context.Context, empty *rootfs.Tree, options Options) (Image, error) {
	b := &build{
		File: f, Options: options, empty: empty,
		globals: map[string]string{}, declared: map[string]bool{}, built: map[int]*stage{}, images: map[string]Image{},
	}
	target := len(f.stages) - 1
	if options.Target != "" {
		var found bool
		if target, found = instructions.HasStage(f.stages, options.Target); !found {
			return Image{}, fmt.Errorf("no stage is named %q", options.Target)
		}
	}
	if err := b.setGlobals(); err != nil {
		return Image{}, err
	}
	last, err := b.finished(ctx, target)
	if err != nil {
		return Image{}, err
	}
	last.reportWhatIsLeftOut()
	for _, name := range slices.Sorted(maps.Keys(b.Args)) {
		if !b.declared[name] {
			fmt.Fprintf(b.Log, "warning: the argument %s was not used: no ARG line of the build names it\n", name)
		}
	}
	return last.Image, nil
}

func (b *build) warn(location []parser.Range, format string, args ...any) {
	fmt.Fprintf(b.Log, "warning: line %d: %s\n", lineOf(location), fmt.Sprintf(format, args...))
}

const ownPlatform = "linux/" + runtime.GOARCH

func (b *build) setGlobals() error {
	for _, side := range []string{"BUILD", "TARGET"} {
		b.globals[side+"PLATFORM"], b.globals[side+"OS"], b.globals[side+"ARCH"] = ownPlatform, "linux", runtime.GOARCH
	}
	for _, line := range b.File.globals {
		if err := b.declare(&line, b.globals, nil); err != nil {
			return at(line.Location(), err)
		}
	}
	return nil
}

// declare gives values to the names of an ARG line, in args.
func (b *build) declare(line *instructions.ArgCommand, args map[string]string, env []string) error {
	for _, arg := range line.Args {
		b.declared[arg.Key] = true
		value, known := b.Args[arg.Key]
		if !known && arg.Value == nil {
			value, known = b.globals[arg.Key]
		} else if !known {
			var err error
			if value, err = b.expander(slices.Concat(pairs(args), env), false)(*arg.Value); err != nil {
				return err
			}
			known = true
		}
		if known {
			args[arg.Key] = value
		}
	}
	return nil
}

func pairs(values map[string]string) (env []string) {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		env = append(env, name+"="+values[name])
	}
	return env
}

// maxValue is Linux's limit on a variable. It also keeps lines that each double one from using up the memory.
const maxValue = 128 << 10

// expander returns what replaces $NAME in a word, or with raw in a here-document. Of two values of a name, the later counts.
func (b *build) expander(env []string, raw bool) instructions.SingleWordExpander {
	lexer := shell.NewLex(b.escape)
	lexer.SkipProcessQuotes = raw
	values, longest := shell.EnvsFromSlice(env), 0
	for _, pair := range env {
		longest = max(longest, len(pair))
	}
	return func(word string) (string, error) {
		if strings.Count(word, "$")*longest > 256*maxValue {
			return "", errors.New("its variables could expand to more than 32 MiB")
		}
		expanded, _, err := lexer.ProcessWord(word, values)
		if err == nil && !raw && len(expanded) > maxValue {
			err = fmt.Errorf("a word expands to more than %d KiB", maxValue>>10)
		}
		return expanded, err
	}
}

// finished returns a stage whose files are all in its tree, and builds it the first time.
func (b *build) finished(ctx context.Context, number int) (*stage, error) {
	if s := b.built[number]; s != nil {
		return s, nil
	}
	s, err := b.run(ctx, number, false)
	if err != nil {
		return nil, err
	}
	defer s.close()
	if s.machine != nil {
		if s.Tree, err = s.machine.export(ctx); err != nil {
			return nil, at(b.stages[number].Location, fmt.Errorf("saving the stage's files: %w", err))
		}
	}
	b.built[number] = s
	return s, nil
}

// run carries out a stage's instructions. A stage that starts from another goes on in that one's sandbox, where files
// still have their owners. So with childRuns, this one gets a sandbox even if it has no RUN line itself.
func (b *build) run(ctx context.Context, number int, childRuns bool) (*stage, error) {
	lines := b.stages[number]
	runs := childRuns || slices.ContainsFunc(lines.Commands, func(c instructions.Command) bool {
		_, isRun := c.(*instructions.RunCommand)
		return isRun
	})
	s, err := b.from(ctx, number, runs)
	if err != nil {
		return nil, at(lines.Location, err)
	}
	s.number, s.runs = number, runs
	for _, command := range lines.Commands {
		s.location = command.Location()
		b.announce(s.location, fmt.Sprint(command))
		if err := errors.Join(ctx.Err(), s.do(ctx, command)); err != nil {
			s.close()
			return nil, at(command.Location(), err)
		}
	}
	return s, nil
}

func (b *build) announce(location []parser.Range, code string) {
	fmt.Fprintf(b.Log, "line %d: %.200s\n", lineOf(location), strings.Join(strings.Fields(code), " "))
}

// from returns the stage that a FROM line starts.
func (b *build) from(ctx context.Context, number int, runs bool) (*stage, error) {
	line, expand := b.stages[number], b.expander(pairs(b.globals), false)
	name, err := expand(line.BaseName)
	if err != nil {
		return nil, err
	}
	platform, err := expand(line.Platform)
	if err != nil {
		return nil, err
	}
	if platform != "" && platform != "linux" && !strings.HasPrefix(platform+"/", ownPlatform+"/") {
		return nil, fmt.Errorf("the platform %q is not this machine's, %s", platform, ownPlatform)
	}
	if name == "" {
		return nil, fmt.Errorf("%s is empty: give it a value with --build-arg", line.BaseName)
	}
	parent, isStage := instructions.HasStage(b.stages[:number], name)
	if isStage && b.built[parent] == nil {
		s, err := b.run(ctx, parent, runs)
		if err == nil {
			b.announce(line.Location, line.SourceCode)
		}
		return s, err
	}
	b.announce(line.Location, line.SourceCode)
	s := &stage{build: b, args: map[string]string{}, location: line.Location, uses: map[string][]parser.Range{}}
	if isStage {
		s.Image, s.args = b.built[parent].Image, maps.Clone(b.built[parent].args)
	} else if s.Image, err = b.image(ctx, name); err != nil {
		return nil, err
	}
	s.Tree, s.Env = s.Tree.Fork(), slices.Clone(s.Env)
	return s, nil
}

func (b *build) image(ctx context.Context, name string) (image Image, err error) {
	if name == "scratch" {
		return Image{Tree: b.empty}, nil
	}
	image, fetched := b.images[name]
	if !fetched {
		if image, err = b.Base(ctx, name, b.empty.Fork()); err != nil {
			return Image{}, fmt.Errorf("%s: %w", name, err)
		}
		b.images[name] = image
	}
	return image, nil
}

// source returns the files that --from names in the stage with a number.
func (b *build) source(ctx context.Context, name string, number int) (*rootfs.Tree, error) {
	other, isStage := instructions.HasStage(b.stages, name)
	if n, err := strconv.Atoi(name); err == nil {
		other, isStage = n, true
	}
	if !isStage {
		image, err := b.image(ctx, name)
		return image.Tree, err
	}
	if other < 0 || other >= number {
		return nil, fmt.Errorf("--from=%s must name an earlier stage", name)
	}
	s, err := b.finished(ctx, other)
	if err != nil {
		return nil, err
	}
	return s.Tree, nil
}
