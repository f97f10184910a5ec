package notebook

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	lineMagics = "%pip, %cd, %pwd, %env, %time, %timeit, %run and %matplotlib"
	cellMagics = "%%bash, %%sh, %%writefile, %%time, %%timeit, %%capture, %%html, %%markdown, %%latex and %%svg"

	// maxPath is Linux's limit.
	maxPath = 4096
)

var errHelp = errors.New(`"?" is not supported: write help(name)`)

// advice says what to write in place of the magics that are often tried.
var advice = map[string]string{
	"conda":      "write %pip install NAME",
	"mamba":      "write %pip install NAME",
	"apt":        "write !sudo apt-get install NAME, in a request with root",
	"load_ext":   "there are no extensions, so leave it out. To load a module again, write importlib.reload(module)",
	"reload_ext": "there are no extensions, so leave it out. To load a module again, write importlib.reload(module)",
	"autoreload": "write importlib.reload(module) after changing a module",
	"config":     "leave it out. Set how figures look in matplotlib.rcParams",
	"reset":      "write del NAME, or send a request with restart",
	"who":        "write dir()",
	"whos":       "write dir()",
	"load":       "write !cat FILE to see it, or %run FILE to run it",
	"pylab":      "write import numpy as np, matplotlib.pyplot as plt",
	"prun":       `write cProfile.run("STATEMENT")`,
	"debug":      "write traceback.print_exc() in an except block",
	"pushd":      "write %cd FOLDER",
	"popd":       "write %cd -",
	"python":     "leave the line out: the cell is Python",
	"python3":    "leave the line out: the cell is Python",
	"javascript": "send the code with the language javascript",
	"js":         "send the code with the language javascript",
	"sql":        "write Python that uses sqlite3 or the database's own package",
}

func unknown(name, others string) error {
	return fmt.Errorf("%.40s is not supported: %s", name,
		cmp.Or(advice[strings.TrimLeft(name, "%")], "write plain Python, !COMMAND for the shell, or one of "+others))
}

// shellAliases are commands that IPython also has as magics.
var shellAliases = strings.Fields("ls cat cp mv rm mkdir rmdir uv")

var (
	timePrefix   = regexp.MustCompile(`^%time[ \t]+`)
	timeitPrefix = regexp.MustCompile(`^%%?timeit((?:[ \t]+-[nr][ \t]*[0-9]{1,9})*)(?:[ \t]+|\b)`)
	timeitOption = regexp.MustCompile(`-([nr])[ \t]*([0-9]+)`)
	identifier   = regexp.MustCompile(`^[A-Za-z_]\w*$`)
)

// cutWord splits off the first word.
func cutWord(text string) (word, rest string) {
	if end := strings.IndexAny(text, blanks); end >= 0 {
		return text[:end], strings.TrimLeft(text[end:], blanks)
	}
	return text, ""
}

// unquote reads a path as it is written after a magic.
func unquote(path string) string {
	if len(path) >= 2 && (path[0] == '"' || path[0] == '\'') && path[len(path)-1] == path[0] {
		return path[1 : len(path)-1]
	}
	return strings.ReplaceAll(path, `\ `, " ")
}

func (p *parser) wrap(w wrapper) error {
	p.header.Wrappers = append(p.header.Wrappers, w)
	return p.spend("")
}

// notebookLine rewrites the notebook line at the parser's place, in the statement that starts on the line first.
// If it is not done, the line goes on as Python.
func (p *parser) notebookLine(first int, assigned bool) (done bool, _ error) {
	if prefix := timePrefix.FindString(p.rest()); prefix != "" {
		p.skip(len(prefix))
		return false, cmp.Or(p.needStatement("%time"), p.wrap(wrapper{Kind: "time", Line: first}))
	}
	if !strings.HasPrefix(p.rest(), "%%") && timeitPrefix.MatchString(p.rest()) {
		if assigned {
			return false, errors.New("%timeit has no value: write timeit.timeit(FUNCTION) to keep the time")
		}
		return false, cmp.Or(p.timeit(first, false), p.needStatement("%timeit"))
	}
	line, ends := p.takeLine()
	defer p.write(ends)
	if err := p.spend(line); err != nil {
		return true, err
	}
	switch {
	case strings.HasPrefix(line, "!!"):
		p.call(fnOutput, line[2:])
	case strings.HasPrefix(line, "!") && assigned:
		p.call(fnOutput, line[1:])
	case strings.HasPrefix(line, "!"):
		p.call(fnSystem, line[1:])
	case strings.HasPrefix(line, "%%"):
		name, _ := cutWord(line)
		return true, fmt.Errorf("%.40s must be the first line of its cell: send what is above it as a cell of its own", name)
	default:
		return true, p.lineMagic(cutWord(strings.TrimPrefix(line, "%")))
	}
	return true, nil
}

func (p *parser) needStatement(magic string) error {
	if rest := p.rest(); rest == "" || strings.IndexByte("\r\n#", rest[0]) >= 0 {
		return fmt.Errorf("%s needs a statement after it: write %%%[1]s on the first line to time a whole cell", magic)
	}
	return nil
}

// timeit reads %timeit or %%timeit and its options.
func (p *parser) timeit(line int, rest bool) error {
	prefix := p.skip(len(timeitPrefix.FindString(p.rest())))
	if strings.HasPrefix(p.rest(), "-") {
		return errors.New("%timeit has only the options -n LOOPS and -r RUNS: leave the others out")
	}
	options := map[string]any{}
	for _, option := range timeitOption.FindAllStringSubmatch(prefix, -1) {
		name := map[string]string{"n": "loops", "r": "runs"}[option[1]]
		options[name], _ = strconv.Atoi(option[2]) // It has at most nine digits.
	}
	return p.wrap(wrapper{Kind: "timeit", Line: line, Rest: rest, Options: options})
}

func (p *parser) lineMagic(name, args string) error {
	switch name {
	case "pip", "pip3":
		p.call(fnPip, "pip "+args)
	case "sx", "system":
		p.call(fnOutput, args)
	case "cd":
		if option, rest := cutWord(args); option == "-q" {
			p.call(fnChdir, unquote(rest), "quiet")
		} else {
			p.call(fnChdir, unquote(args))
		}
	case "pwd":
		p.call(fnGetcwd)
	case "env", "set_env":
		return p.env(args)
	case "run":
		if args == "" || args[0] == '-' {
			return errors.New("%run takes a file and its arguments, and no options: write %run FILE, or !python -m MODULE")
		}
		p.call(fnRun, "python "+args)
	case "matplotlib": // Figures are always returned with the result.
		p.write("None")
	case "time":
		return errors.New("%time needs a statement after it: write %%time on the first line to time a whole cell")
	default:
		if !slices.Contains(shellAliases, name) {
			return unknown("%"+name, lineMagics)
		}
		p.call(fnSystem, name+" "+args)
	}
	return nil
}

func (p *parser) env(args string) error {
	name, value, sets := strings.Cut(args, "=")
	if word, rest := cutWord(args); rest != "" && !strings.Contains(word, "=") && rest[0] != '=' {
		name, value, sets = word, rest, true
	}
	switch name = strings.Trim(name, blanks); {
	case sets && name == "":
		return errors.New("%env needs a name: write %env NAME=VALUE")
	case sets:
		p.call(fnSetenv, name, strings.Trim(value, blanks))
	case name == "":
		p.call(fnGetenv)
	default:
		p.call(fnGetenv, name)
	}
	return nil
}

// displayed holds the media types of the cells that are only shown.
var displayed = map[string]string{
	"html": "text/html", "HTML": "text/html", "markdown": "text/markdown", "latex": "text/latex", "svg": "image/svg+xml",
}

// cellMagic reads a line that starts with "%%", and the rest of the cell too unless that is Python.
func (p *parser) cellMagic() error {
	first := p.line
	if timeitPrefix.MatchString(p.rest()) {
		return p.timeit(first, true) // The rest of the line is a statement that is run once.
	}
	line, ends := p.takeLine()
	defer p.write(ends)
	if err := p.spend(line); err != nil {
		return err
	}
	name, args := cutWord(line[len("%%"):])
	if name == "script" {
		name, args = cutWord(args)
		if name != "bash" && name != "sh" {
			return errors.New("%%script runs only bash and sh: write the program with %%writefile, and start it with !COMMAND")
		}
	}
	switch name {
	case "bash", "sh", "shell":
		return p.script(name, args)
	case "writefile", "file":
		return p.writeFile(args)
	case "time":
		if args != "" && args[0] != '#' {
			return errors.New("%%time takes nothing after it: write the code on the next line")
		}
		return p.wrap(wrapper{Kind: "time", Line: first, Rest: true})
	case "capture":
		return p.capture(first, args)
	}
	if displayed[name] == "" {
		return unknown("%%"+name, cellMagics)
	}
	p.takeBody()
	p.call(fnShow, displayed[name])
	return nil
}

// takeBody consumes the rest of the cell. As in IPython, it always ends with a line end.
func (p *parser) takeBody() string {
	p.header.Body = p.skip(len(p.rest()))
	if p.header.Body != "" && !strings.HasSuffix(p.header.Body, "\n") {
		p.header.Body += "\n"
	}
	return p.header.Body
}

var shellOption = regexp.MustCompile(`^-[euvx]+$`)

func (p *parser) script(shell, args string) error {
	s := &script{Command: []string{"bash"}, Check: true}
	if shell == "sh" {
		s.Command[0] = shell
	}
	for option := ""; args != "" && option != "-s"; {
		option, args = cutWord(args)
		switch variable := map[string]*string{"--out": &s.Out, "--err": &s.Err}[option]; {
		case variable != nil:
			*variable, args = cutWord(args)
			if !identifier.MatchString(*variable) {
				return fmt.Errorf("%s needs the name of a variable after it", option)
			}
		case option == "--no-raise-error":
			s.Check = false
		case shellOption.MatchString(option):
			s.Command = append(s.Command, option)
		case option != "-s":
			return fmt.Errorf("%%%%%s has no option %.40s: write -e, -u, -v, -x, --out NAME, --err NAME, --no-raise-error or -s ARGUMENTS",
				shell, option)
		}
	}
	above := strings.Repeat("\n", p.line-1)
	p.header.Body, p.header.Script = above+p.takeBody(), s
	p.Parts = append(p.Parts, Part{Text: p.header.Body})
	p.call(fnScript, args)
	return nil
}

func (p *parser) writeFile(args string) error {
	mode := "w"
	if option, rest := cutWord(args); option == "-a" || option == "--append" {
		mode, args = "a", rest
	}
	if path, appends := strings.CutSuffix(args, " -a"); appends {
		mode, args = "a", strings.TrimRight(path, blanks)
	}
	path := unquote(args)
	if path == "" || len(path) > maxPath {
		return errors.New("%%writefile needs the file's name: write %%writefile PATH, or %%writefile -a PATH to append")
	}
	p.Parts = append(p.Parts, Part{Path: path, Text: p.takeBody()})
	p.call(fnWriteFile, path, mode)
	return nil
}

func (p *parser) capture(line int, args string) error {
	options := map[string]any{}
	for word := range strings.FieldsSeq(args) {
		switch {
		case word == "--no-stdout" || word == "--no-stderr":
			options[strings.TrimPrefix(word, "--no-")] = false
		case identifier.MatchString(word):
			options["name"] = word
		case word != "--no-display":
			return fmt.Errorf("%%%%capture has no option %.40s: write --no-stdout, --no-stderr or the name of a variable", word)
		}
	}
	return p.wrap(wrapper{Kind: "capture", Line: line, Rest: true, Options: options})
}
