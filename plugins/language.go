package plugins

import (
	"bytes"
	"encoding/binary"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode/utf16"
)

// Normalize returns a script as UTF-8 with no byte-order mark and with LF line
// ends. [Host.Analyze] judges the bytes it is given, so normalise first and run
// those same bytes. The argument is not changed.
func Normalize(script []byte) []byte {
	switch {
	case len(script)%2 != 0:
	case bytes.HasPrefix(script, []byte{0xff, 0xfe}):
		script = fromUTF16(script, binary.LittleEndian)
	case bytes.HasPrefix(script, []byte{0xfe, 0xff}):
		script = fromUTF16(script, binary.BigEndian)
	}
	script = bytes.TrimPrefix(script, []byte("\ufeff"))
	if bytes.Contains(script, []byte("\r\n")) {
		script = bytes.ReplaceAll(script, []byte("\r\n"), []byte("\n"))
	}
	// Bare carriage returns end lines only where they cannot be data in a one-line program.
	if !bytes.Contains(script, []byte("\n")) && (bytes.HasSuffix(script, []byte("\r")) || bytes.HasPrefix(script, []byte("#"))) {
		script = bytes.ReplaceAll(script, []byte("\r"), []byte("\n"))
	}
	return script
}

func fromUTF16(text []byte, order binary.ByteOrder) []byte {
	units := make([]uint16, len(text)/2)
	for i := range units {
		units[i] = order.Uint16(text[2*i:])
	}
	return []byte(string(utf16.Decode(units)))
}

// DetectLanguage returns a file's language by its name or else its #! line:
// "python", "javascript", "typescript", "bash", the manifests
// "pip-requirements" and "npm-manifest", or "" for any other file.
func DetectLanguage(name string, content []byte) string {
	base := strings.ToLower(path.Base(name))
	switch path.Ext(base) {
	case ".py", ".pyw":
		return "python"
	case ".js", ".mjs", ".cjs", ".jsx":
		return "javascript"
	case ".ts", ".mts", ".cts", ".tsx":
		return "typescript"
	case ".sh", ".bash":
		return "bash"
	}
	if head := Normalize(content[:min(len(content), 256)]); bytes.HasPrefix(head, []byte("#!")) {
		line, _, _ := strings.Cut(string(head[2:]), "\n")
		return interpreterLanguage(withoutEnv(strings.Fields(line)))
	}
	switch {
	case base == "package.json":
		return "npm-manifest"
	case path.Ext(base) != ".txt" && path.Ext(base) != ".in":
	case strings.Contains(base, "requirements") || path.Base(path.Dir(name)) == "requirements":
		return "pip-requirements"
	}
	return ""
}

// withoutEnv drops a leading env, with its options and assignments.
func withoutEnv(command []string) []string {
	if len(command) == 0 || path.Base(command[0]) != "env" {
		return command
	}
	for command = command[1:]; len(command) > 0; command = command[1:] {
		if !strings.HasPrefix(command[0], "-") && !strings.Contains(command[0], "=") {
			break
		}
	}
	return command
}

// interpreterLanguage returns the language that a command runs, or "".
func interpreterLanguage(command []string) string {
	if len(command) == 0 {
		return ""
	}
	switch strings.TrimRight(path.Base(command[0]), "0123456789.") {
	case "python", "pypy":
		return "python"
	case "node", "nodejs":
		return "javascript"
	case "tsx", "ts-node", "deno", "bun":
		return "typescript"
	case "sh", "bash", "dash", "ash":
		return "bash"
	}
	return ""
}

func canonicalLanguage(name string) string {
	switch name = strings.ToLower(name); name {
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

// valued matches, for each language, an interpreter's options whose value is the next argument.
var valued = map[string]*regexp.Regexp{
	"python":     regexp.MustCompile(`^(-[bBdEiIOPqsSuvx]*[WX]|--check-hash-based-pycs)$`),
	"bash":       regexp.MustCompile(`^([-+][a-zA-Z]*[oO]|--rcfile|--init-file)$`),
	"javascript": nodeValued,
	"typescript": nodeValued,
}

var nodeValued = regexp.MustCompile(`^(-r|-C|--require|--import|--loader|--conditions|--env-file|--tsconfig)$`)

// withoutOptions drops the arguments that come before an interpreter's script.
func withoutOptions(language string, args []string) []string {
	for len(args) > 0 {
		switch {
		case len(args) > 1 && valued[language].MatchString(args[0]):
			args = args[2:]
		case strings.HasPrefix(args[0], "-"), language == "bash" && strings.HasPrefix(args[0], "+"):
			args = args[1:]
		default:
			return args
		}
	}
	return nil
}

// markEntry makes an entry of the file that a command runs. In "python job.txt"
// the interpreter, not the file's name, says what language it is read as.
func markEntry(files []File, command []string) {
	command = withoutEnv(command)
	language := interpreterLanguage(command)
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
