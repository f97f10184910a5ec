package main

import (
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	plugin "github.com/sluice-run/sluice/plugins/sdk/go"
)

// A command is a simple command with its words expanded.
type command struct {
	node  syntax.Node
	name  string // without its folder
	args  []string
	stdin string
}

const (
	builtins wordList = " : . [ alias bg break builtin caller cd command compgen complete continue dirs disown echo enable eval " +
		"exec exit false fg getopts hash help jobs mapfile popd printf pushd pwd read readarray return set shift shopt " +
		"source test times trap true type ulimit umask unalias unset wait "
	fileCommands wordList = " chmod chown cp dd du find install ln ls mkdir mkfifo mktemp mv rm rmdir rsync shred stat tar " +
		"tee touch truncate unzip zip "
	// Readers print the files that they are given, or something made from them.
	readers   wordList = " awk base32 base64 bzip2 cat cut egrep gpg grep gzip head hexdump jq od openssl rev sed sort strings tac tail tr xxd xz zcat "
	summaries wordList = " cksum md5sum sha1sum sha256sum sha512sum shasum wc "
)

// wrappers run the command that follows them. Each has the options that take a
// value, and the number of operands of its own.
var wrappers = map[string]struct {
	valued   wordList
	operands int
}{
	"builtin": {}, "busybox": {}, "command": {}, "nohup": {}, "setsid": {}, "unshare": {},
	"chroot":  {operands: 1},
	"doas":    {valued: " -u -C "},
	"env":     {valued: " -u -C --unset --chdir "},
	"exec":    {valued: " -a "},
	"flock":   {valued: " -w -E ", operands: 1},
	"ionice":  {valued: " -c -n "},
	"nice":    {valued: " -n "},
	"stdbuf":  {valued: " -i -o -e "},
	"strace":  {valued: " -e -o -p -s "},
	"sudo":    {valued: " -u -g -C -D -h -p -r -t -U --user --group "},
	"taskset": {operands: 1},
	"time":    {valued: " -f -o "},
	"timeout": {valued: " -k -s --signal --kill-after ", operands: 1},
	"xargs":   {valued: " -I -n -P -d -L -s -E -a "},
}

// run judges one command, and returns its output.
func (a *analyzer) run(node syntax.Node, words []string, stdin string) string {
	c := command{node, path.Base(words[0]), words[1:], stdin}
	if !builtins.has(words[0]) {
		a.report.Can(plugin.Process)
	}
	if fileCommands.has(c.name) {
		a.report.Can(plugin.Filesystem)
	}
	if content, ok := a.files[a.resolve(words[0])]; ok && (strings.Contains(words[0], "/") || isOpaque(words[0])) {
		a.execute(c, languageOf(content), content)
	} else if isOpaque(words[0]) {
		a.execute(c, "bash", words[0])
	}
	a.record(c)
	a.checkEscape(c)
	a.checkWipe(c)

	if inner := c.wrapped(); len(inner) > 0 {
		if c.name == "xargs" {
			inner, stdin = a.withInput(c, inner), ""
		}
		return a.run(node, inner, stdin)
	}
	if interpreter, ok := interpreterNamed(c.name); ok {
		return a.interpret(c, interpreter)
	}
	if builtins.has(c.name) {
		return a.builtin(c)
	}
	if stdout, ok := a.network(c); ok {
		return stdout
	}
	return a.program(c)
}

// record adds a command to the facts.
func (a *analyzer) record(c command) {
	if !isConstant(c.name) || !a.firstTime(c.node, c.name+" "+strings.Join(c.args, " ")) {
		return
	}
	call := plugin.Call{Name: c.name, Position: a.position(c.node), Args: make([]*string, len(c.args))}
	for i, arg := range c.args {
		if isConstant(arg) && len(arg) <= 1024 {
			call.Args[i] = &arg
		}
	}
	a.report.Calls = append(a.report.Calls, call)
}

// wrapped returns the command that a wrapper such as sudo runs.
func (c command) wrapped() []string {
	wrapper, ok := wrappers[c.name]
	if !ok {
		return nil
	}
	options := leadingOptions(c.args, wrapper.valued)
	if c.name == "command" && options.has(" -v -V ") {
		return nil
	}
	words := options.operands[min(wrapper.operands, len(options.operands)):]
	for len(words) > 0 && (strings.Contains(words[0], "=") || words[0] == "-") {
		words = words[1:]
	}
	if len(words) == 0 && c.name == "sudo" && options.has(" -i -s ") {
		return []string{"sh"}
	}
	return words
}

// withInput puts what xargs reads into the command that it runs.
func (a *analyzer) withInput(c command, words []string) []string {
	placeholder, replaces := leadingOptions(c.args, wrappers["xargs"].valued).value(" -I ")
	if !replaces || placeholder == "" {
		return append(slices.Clone(words), strings.Fields(c.stdin)...)
	}
	words = slices.Clone(words)
	for i := range words {
		words[i] = a.bounded(strings.Replace(words[i], placeholder, strings.TrimSpace(c.stdin), 4))
	}
	return words
}

// program follows data through any other command.
func (a *analyzer) program(c command) string {
	switch c.name {
	case "mktemp":
		return a.newSymbol()
	case "env", "printenv":
		a.report.Can(plugin.Environment)
	case "insmod", "modprobe":
		a.report.Can(plugin.Native)
	case "cp", "mv", "install":
		a.copyFiles(c)
	case "tar", "zip":
		return a.archive(c)
	case "tee":
		for _, name := range parseOptions(c.args, "").operands {
			a.write(c.node, name, c.stdin)
		}
		return c.stdin
	case "su", "runuser", "script":
		if code, ok := parseOptions(c.args, " -c --command -s -u ").value(" -c --command "); ok {
			a.execute(c, "bash", code)
		}
	case "find":
		if at := slices.IndexFunc(c.args, wordList(" -exec -execdir ").has); at >= 0 && at+1 < len(c.args) {
			a.run(c.node, c.args[at+1:], "")
		}
	case "awk", "gawk":
		a.checkForeignCode(c, strings.Join(c.args, " "))
	}
	if summaries.has(c.name) && parseOptions(c.args, "").has(" -c --check ") || c.name == "gpgv" || c.name == "gpg" && slices.Contains(c.args, "--verify") {
		a.trustDownloads()
	}
	if !readers.has(c.name) {
		if summaries.has(c.name) {
			return unknown
		}
		return derived(c.stdin)
	}
	return a.filter(c)
}

// filter returns the output of a command that reads files or its input.
func (a *analyzer) filter(c command) string {
	options := parseOptions(c.args, "")
	inputs := []string{c.stdin}
	if c.name == "cat" && len(options.operands) > 0 && !slices.Contains(options.operands, "-") {
		inputs = nil
	}
	for _, name := range options.operands {
		if c.name == "cat" && name != "-" {
			inputs = append(inputs, a.read(c.node, name))
		} else {
			inputs = append(inputs, a.content(c.node, name))
		}
	}
	switch {
	case c.name == "cat":
		return a.bounded(strings.Join(inputs, ""))
	case c.name == "jq" && strings.Contains(strings.Join(c.args, " "), "@sh"):
		return unknown // quoted so as to be data to eval
	case strings.HasPrefix(c.name, "base") && options.has(" -d -D --decode "),
		c.name == "xxd" && options.has(" -r "),
		c.name == "openssl" && slices.Contains(c.args, "-d"),
		(c.name == "rev" || c.name == "tr" && !options.has(" -d ")) && c.stdin != "" && isConstant(c.stdin):
		inputs = append(inputs, decoded)
	}
	return derived(inputs...)
}
