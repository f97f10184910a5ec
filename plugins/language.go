package plugins

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/sluice-run/sluice/plugins/scripts"
)

func canonicalLanguage(name string) string {
	name = strings.ToLower(name)
	switch name {
	case "py", "python3":
		return "python"
	case "js", "node":
		return "javascript"
	case "ts":
		return "typescript"
	case "sh", "shell":
		return "bash"
	}
	return name
}

// optionsWithValue matches, for each language, an interpreter's options whose value is the next argument.
var optionsWithValue = map[string]*regexp.Regexp{
	"python":     regexp.MustCompile(`^(-[bBdEiIOPqsSuvx]*[WX]|--check-hash-based-pycs)$`),
	"bash":       regexp.MustCompile(`^([-+][a-zA-Z]*[oO]|--rcfile|--init-file)$`),
	"javascript": nodeOptionsWithValue,
	"typescript": nodeOptionsWithValue,
}

var nodeOptionsWithValue = regexp.MustCompile(`^(-r|-C|--require|--import|--loader|--conditions|--env-file|--tsconfig)$`)

// withoutOptions drops the arguments that come before an interpreter's script.
func withoutOptions(language string, args []string) []string {
	for len(args) > 0 {
		switch {
		case len(args) > 1 && optionsWithValue[language].MatchString(args[0]):
			args = args[2:]
		case strings.HasPrefix(args[0], "-"), language == "bash" && strings.HasPrefix(args[0], "+"):
			args = args[1:]
		default:
			return args
		}
	}
	return nil
}

// markEntry marks the file that a command runs as an entry program. In "python job.txt" the interpreter, not the
// file's name, says what language it is read as.
func markEntry(files []File, command []string) {
	command = scripts.WithoutEnv(command)
	language := scripts.InterpreterLanguage(command)
	if language != "" {
		command = withoutOptions(language, command[1:])
	} else if len(command) > 0 && !strings.Contains(command[0], "/") {
		return
	}
	at := slices.IndexFunc(files, func(f File) bool {
		return len(command) > 0 && path.Clean(f.Path) == path.Clean(command[0])
	})
	if at < 0 {
		return
	}
	file := &files[at]
	isScript := func(language string) bool { return language == "javascript" || language == "typescript" }
	if language != "" && (!isScript(language) || !isScript(file.Language)) {
		file.Language = language
	}
	// A binary, or a script in a language with no analyzer, is like any other program on the PATH.
	file.Entry = file.Entry || file.Language != ""
}

// commandLine writes an argument list as the shell command that would run it.
func commandLine(command []string) []byte {
	var line []byte
	for _, arg := range command {
		line = append(line, "'"+strings.ReplaceAll(arg, "'", `'\''`)+"' "...)
	}
	return line
}
