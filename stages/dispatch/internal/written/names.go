package written

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/sluice-run/sluice/plugins/scripts"
)

// Names gathers the files that some programs may run. It goes by their words alone, and by a file's name whatever its
// folder, since a program can change its directory. Like all analysis it can be fooled.
type Names struct {
	// words holds every word, without its folder, and modules the parts of those on lines that load code.
	words, modules map[string]bool
	globs          []string
	// runners holds, by a file's name, the interpreter that is started on it, or Itself.
	runners map[string]string
}

// Itself is the runner of a file that is started as a command.
const Itself = "itself"

const maxGlobs = 100

// NewNames returns an empty set of names.
func NewNames() *Names {
	return &Names{words: map[string]bool{}, modules: map[string]bool{}, runners: map[string]string{}}
}

var (
	unquote     = strings.NewReplacer("\\\n", " ", `"`, "", "'", "", `\`, "")
	assignments = regexp.MustCompile(`^(\s*\w+=\S*)+`)
	sequence    = regexp.MustCompile(`\|\||&&|[;\n]`)
	// ignored matches redirections that keep nothing.
	ignored   = regexp.MustCompile(`\d?>&\d|\d?>\s*/dev/null`)
	nesting   = regexp.MustCompile("\\$\\(|[<>]\\(|`|[})]\\s*[|>]|\\b(done|fi|esac)\\s*[|>]")
	loadsCode = []string{"import", "from", "require", "import_module", "__import__", "run_module", "-m", "node", "tsx", "ts-node"}
	// inert commands look at a file, or remove it, and never run it.
	inert = strings.Fields(`cat head tail less wc ls stat file du grep egrep rg diff cmp nl sort uniq cut chmod touch rm echo printf
		test sha256sum md5sum shellcheck shfmt ruff black flake8 mypy prettier`)
	inertInGit = strings.Fields("add diff log show status blame commit checkout restore rm reset grep ls-files")
)

// runBy lists, by tool, the files that it runs without being told their names.
var runBy = map[string]string{
	"pytest": pythonTests, "unittest": pythonTests, "tox": pythonTests + " setup.py", "nox": pythonTests + " noxfile.py",
	"pip": "setup.py", "pip3": "setup.py", "uv": "setup.py", "poetry": "setup.py",
	"npm": "package.json", "npx": "package.json", "yarn": "package.json", "pnpm": "package.json",
	"jest": nodeTests, "vitest": nodeTests, "mocha": nodeTests, "--test": nodeTests,
	"make": "Makefile makefile GNUmakefile",
	"git":  "pre-commit post-commit commit-msg prepare-commit-msg pre-push post-checkout post-merge",
}

const pythonTests, nodeTests = "test*.py *_test.py conftest.py", "*.test.* *.spec.* *.config.*"

func wordsOf(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("._-+@~/*?", r)
	})
}

// keyOf returns the word by which a file is named: the first of its name.
func keyOf(name string) string {
	if words := wordsOf(path.Base(name)); len(words) > 0 {
		return words[0]
	}
	return ""
}

// AddText takes in a program in any language, or a notebook's cell.
func (n *Names) AddText(text string) {
	if first, script, _ := strings.Cut(strings.TrimSpace(text), "\n"); first == "%%bash" || first == "%%sh" {
		n.AddShell(script)
		return
	}
	for line := range strings.Lines(text) {
		switch line = strings.TrimSpace(line); {
		case strings.HasPrefix(line, "!"):
			n.AddShell(line[1:])
		case !strings.HasPrefix(line, "#") && !strings.HasPrefix(line, "//"):
			n.addWords(wordsOf(line))
		}
	}
}

// AddShell takes in a shell script, but for the operands of commands that only look at files.
func (n *Names) AddShell(text string) {
	isSimple := !nesting.MatchString(text)
	for _, pipeline := range sequence.Split(ignored.ReplaceAllString(unquote.Replace(text), " "), -1) {
		if strings.HasPrefix(strings.TrimSpace(pipeline), "#") && !strings.ContainsAny(text, `"'`) {
			continue
		}
		var stages [][]string
		for _, stage := range strings.FieldsFunc(pipeline, func(r rune) bool { return strings.ContainsRune("|&(`{", r) }) {
			if set := assignments.FindString(stage); set != "" {
				n.addWords(wordsOf(set))
				stage = stage[len(set):]
			}
			if words := wordsOf(stage); len(words) > 0 {
				stages = append(stages, words)
			}
		}
		isInert := isSimple && !strings.Contains(pipeline, ">") && !slices.ContainsFunc(stages, mayRun)
		for i, words := range stages {
			if isInert {
				n.addWord(words[0])
			} else {
				n.addCommand(words, stages[i+1:])
			}
		}
	}
}

func mayRun(words []string) bool {
	switch words[0] {
	case "git":
		return len(words) < 2 || !slices.Contains(inertInGit, words[1])
	case "sed":
		return len(words) < 2 || words[1] != "-n" && words[1] != "-i"
	}
	return !slices.Contains(inert, words[0])
}

// addCommand takes in one command of a pipeline, before the later ones.
func (n *Names) addCommand(words []string, later [][]string) {
	n.addWords(words)
	for len(words) > 1 && slices.Contains([]string{"then", "do", "else", "if", "exec", "sudo", "time", "nohup", "env"}, words[0]) {
		words = words[1:]
	}
	switch {
	case strings.Contains(words[0], "/"):
		if key := keyOf(words[0]); n.runners[key] == "" {
			n.runners[key] = Itself
		}
	case (words[0] == "source" || words[0] == ".") && len(words) > 1:
		n.runners[keyOf(words[1])] = "bash"
	case words[0] == "cat" && len(later) > 0 && len(later[0]) == 1 && scripts.InterpreterLanguage(later[0]) != "":
		for _, operand := range words[1:] {
			n.runners[keyOf(operand)] = path.Base(later[0][0])
		}
	}
}

func (n *Names) addWord(word string) {
	if !n.words[word] {
		n.words[word] = true
		n.globs = append(n.globs, strings.Fields(runBy[word])...)
	}
}

func (n *Names) addWords(words []string) {
	loads := slices.ContainsFunc(words, func(word string) bool { return slices.Contains(loadsCode, path.Base(word)) })
	interpreter := ""
	for _, word := range words {
		base := path.Base(word)
		n.addWord(base)
		if strings.ContainsAny(base, "*?") && strings.ContainsFunc(word, unicode.IsLetter) && len(n.globs) < maxGlobs {
			n.globs = append(n.globs, strings.TrimPrefix(word, "./"))
		}
		if loads {
			for _, part := range strings.FieldsFunc(word, func(r rune) bool { return r == '.' || r == '/' }) {
				n.modules[part] = true
			}
		}
		switch {
		case scripts.InterpreterLanguage([]string{word}) != "":
			interpreter = base
		case slices.Contains([]string{"-c", "-m", "-n", "-p", "--eval", "--check"}, word):
			interpreter = ""
		case interpreter != "" && !strings.HasPrefix(word, "-"):
			n.runners[keyOf(word)] = interpreter
			interpreter = ""
		}
	}
}

// Runner returns the interpreter that is started on a file, or [Itself], or "".
func (n *Names) Runner(name string) string { return n.runners[keyOf(name)] }

// Reach reports whether a file may be run.
func (n *Names) Reach(name string) bool {
	base := path.Base(name)
	if key := keyOf(name); key == "" || n.words[key] {
		return true
	}
	if language := scripts.DetectLanguage(name, nil); language != "" && language != "bash" {
		stem, _, _ := strings.Cut(base, ".")
		isPackage := slices.Contains([]string{"__init__", "__main__", "index"}, stem)
		if n.modules[stem] || isPackage && n.modules[path.Base(path.Dir(name))] {
			return true
		}
	}
	if base == "sitecustomize.py" || base == "usercustomize.py" { // Any Python runs these as it starts.
		return true
	}
	return slices.ContainsFunc(n.globs, func(glob string) bool { return matches(glob, name) })
}

// matches reports whether a glob matches the end of a path. Only a glob with no name in its last part needs its folder.
func matches(glob, name string) bool {
	if ok, _ := path.Match(path.Base(glob), path.Base(name)); !ok { // A bad glob matches nothing.
		return false
	}
	if strings.ContainsFunc(path.Base(glob), unicode.IsLetter) {
		return true
	}
	ok, _ := path.Match(path.Base(path.Dir(glob)), path.Base(path.Dir(name)))
	return ok
}

// HoldsCommands reports whether a file that is not source can name others to run.
func HoldsCommands(name string) bool { return strings.HasSuffix(strings.ToLower(name), "makefile") }
