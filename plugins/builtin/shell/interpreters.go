package main

import (
	"path"
	"strings"

	plugin "github.com/sluice-run/sluice/plugins/sdk/go"
)

// An interpreter is a program that runs code from an option, a file or its input.
type interpreter struct {
	language string   // empty if Sluice has no analyzer for it
	inline   wordList // options whose value is the code
	valued   wordList // all options that take a value
	other    wordList // options with which it runs none of these
}

func interpreterNamed(name string) (interpreter, bool) {
	switch strings.TrimRight(name, "0123456789.") {
	case "sh", "bash", "dash", "ash", "ksh", "zsh":
		return interpreter{"bash", "", " -o -O --rcfile --init-file ", " -n --version --help "}, true
	case "python", "pypy":
		return interpreter{"python", " -c ", " -c -m -W -X ", " -m -V --version -h --help "}, true
	case "node", "nodejs":
		return interpreter{"javascript", " -e --eval -p --print ", " -e --eval -p --print -r --require --import ", " -v --version -c --check "}, true
	case "tsx", "ts-node", "bun":
		return interpreter{"typescript", " -e --eval -p --print ", " -e --eval -p --print ", " -v --version "}, true
	case "perl", "ruby":
		return interpreter{"", " -e -E ", " -e -E -I -M -r ", " -v -V --version -c "}, true
	case "php":
		return interpreter{"", " -r ", " -r -d -c ", " -v --version -l "}, true
	}
	return interpreter{}, false
}

// languageOf returns the language that the kernel would run a file in.
func languageOf(content string) string {
	line, _, _ := strings.Cut(content, "\n")
	if !strings.HasPrefix(line, "#!") {
		return "bash"
	}
	for word := range strings.FieldsSeq(line[2:]) {
		if i, ok := interpreterNamed(path.Base(word)); ok {
			return i.language
		}
	}
	return ""
}

func (a *analyzer) interpret(c command, i interpreter) string {
	options := leadingOptions(c.args, i.valued)
	operands, isShell := options.operands, i.language == "bash"
	code, inline := options.value(i.inline)
	switch {
	case i.language == "python" && options.first(" -m -c ") == "-m": // What follows is the module's.
	case inline:
		if code == "e" && len(operands) > 0 { // node -pe
			code = operands[0]
		}
		a.execute(c, i.language, code)
		if strings.Contains(code, "exec(sys.stdin.read()") {
			a.execute(c, i.language, c.stdin)
		}
	case options.has(i.other):
	case isShell && options.has(" -c "):
		if len(operands) > 0 {
			a.execute(c, "bash", operands[0], operands[min(2, len(operands)):]...)
			if words := strings.Fields(operands[0]); isBareShell(words) {
				return a.run(c.node, words, c.stdin)
			}
		}
	case len(operands) > 0 && operands[0] != "-" && (!isShell || !options.has(" -s ")):
		a.executeFile(c, i.language, operands[0])
	case isShell && (c.stdin == "" || isOpaque(c.stdin)):
		a.execute(c, "bash", c.stdin)
		return shellOutput
	default:
		a.execute(c, i.language, c.stdin)
		return unknown
	}
	return derived(c.stdin)
}

// isBareShell reports whether a command starts a shell that takes its orders from its input.
func isBareShell(words []string) bool {
	if len(words) > 1 && words[0] == "exec" {
		words = words[1:]
	}
	if len(words) == 0 {
		return false
	}
	i, _ := interpreterNamed(path.Base(words[0]))
	for _, word := range words[1:] {
		if word == "-c" || !strings.HasPrefix(word, "-") && !strings.Contains(word, ">&") {
			return false
		}
	}
	return i.language == "bash"
}

func (a *analyzer) executeFile(c command, language, name string) {
	if name == "/dev/stdin" || name == "/dev/fd/0" {
		a.execute(c, language, c.stdin)
	} else if content, ok := a.files[a.resolve(name)]; ok {
		a.execute(c, language, content)
	}
}

// execute judges code that is about to run by where it came from, and hands
// what is known of it to the host, for the analyzer of its language.
func (a *analyzer) execute(c command, language, code string, arguments ...string) {
	switch origin := leadingMarks(code); {
	case strings.Contains(origin, fromPeer):
		a.find(reverseShell, c.node, "this runs commands that arrive over a network connection; put the commands in the script instead")
	case strings.Contains(origin, downloaded):
		a.find(downloadAndRun, c.node, "this runs code that was just downloaded; install a package, or save the file and check it with sha256sum -c before running it")
	case strings.Contains(origin, decoded):
		a.find(decodeAndRun, c.node, "this runs code that it has just decoded; write the code out as plain text instead")
	}
	if !isConstant(code) {
		a.report.Can(plugin.Eval)
	}
	switch {
	case strings.TrimSpace(code) == "" || isOpaque(code):
	case language == "":
		a.checkForeignCode(c, code)
	case a.firstTime(c.node, language+code):
		if language == "bash" {
			code = spell(setArguments(arguments)+code, "${HOME}", "${SLUICE_UNKNOWN}")
		} else {
			code = spell(code, "/root", "SLUICE_UNKNOWN")
		}
		a.report.Scripts = append(a.report.Scripts, plugin.Script{Language: language, Code: code, Position: a.position(c.node)})
	}
}

// leadingMarks returns the marks that stand where a command would. Elsewhere,
// as in "echo $downloaded", a value is data.
func leadingMarks(code string) string {
	var marks strings.Builder
	for line := range strings.Lines(code) {
		if isOpaque(line) {
			marks.WriteString(line)
		} else if marks.Len() == 0 && strings.TrimSpace(line) != "" && !strings.HasPrefix(line, "#") {
			break
		}
	}
	return marks.String()
}

func setArguments(arguments []string) string {
	if len(arguments) == 0 {
		return ""
	}
	line := "set --"
	for _, argument := range arguments {
		line += " '" + spell(strings.ReplaceAll(argument, "'", `'\''`), `'"$HOME"'`, `'"$SLUICE_UNKNOWN"'`) + "'"
	}
	return line + "\n"
}

// checkForeignCode knows the usual one-liners of languages that have no analyzer.
func (a *analyzer) checkForeignCode(c command, code string) {
	mentions := func(words ...string) bool {
		for _, word := range words {
			if strings.Contains(code, word) {
				return true
			}
		}
		return false
	}
	connects := mentions("socket(", "fsockopen", "TCPSocket", "Socket::INET")
	if connects && mentions("sh -i", `exec("/bin/sh`, `exec("/bin/bash`, `exec "/bin/sh`) || mentions("/inet/tcp/") && mentions("|& getline") && mentions("while ((", "while((") {
		a.find(reverseShell, c.node, "this joins a shell to a network connection; put the commands in the script instead")
	}
	if strings.Trim(code, " ;") == "fork while fork" || strings.Trim(code, " ;") == "fork while 1" {
		a.find(forkBomb, c.node, "this starts processes without end; start a fixed number instead")
	}
}
