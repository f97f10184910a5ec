package main

import (
	"slices"
	"strconv"
	"strings"

	plugin "github.com/sluice-run/sluice/plugins/sdk/go"
)

// builtin follows what one of the shell's own commands does, and returns its output.
func (a *analyzer) builtin(c command) string {
	switch c.name {
	case "echo":
		return echo(c.args)
	case "printf":
		if len(c.args) > 2 && c.args[0] == "-v" {
			a.set(c.args[1], printf(c.args[2:]))
			return ""
		}
		return printf(c.args)
	case "cd", "pushd", "popd":
		folders := append(parseOptions(c.args, "").operands, unknown)
		if c.name == "cd" && len(c.args) == 0 {
			folders[0] = a.variables["HOME"]
		} else if folders[0] == "-" {
			folders[0] = unknown
		}
		a.set("PWD", a.resolve(folders[0]))
	case "read", "mapfile", "readarray", "getopts", "unset":
		for _, name := range append(parseOptions(c.args, " -d -n -N -p -u -i ").operands, "REPLY") {
			a.set(name, derived(c.stdin))
		}
	case "set":
		if at := slices.Index(c.args, "--"); at >= 0 {
			a.arguments = c.args[at+1:]
		} else if len(parseOptions(c.args, " -o ").operands) > 0 {
			a.arguments = nil
		}
	case "shift":
		n, err := strconv.Atoi(append(slices.Clone(c.args), "1")[0])
		if err != nil || n < 0 || n > len(a.arguments) {
			n = len(a.arguments)
		}
		a.arguments = a.arguments[n:]
	case "eval":
		a.report.Can(plugin.Eval)
		a.execute(c, "bash", strings.Join(c.args, " "))
		return unknown
	case "trap":
		if operands := leadingOptions(c.args, "").operands; len(operands) > 1 && operands[0] != "-" {
			a.execute(c, "bash", operands[0])
		}
	case "source", ".":
		if len(c.args) > 0 {
			if isConstant(c.args[0]) && a.firstTime(c.node, "import "+c.args[0]) {
				a.report.Imports = append(a.report.Imports, plugin.Import{Name: c.args[0], Position: a.position(c.node)})
			}
			a.executeFile(c, "bash", c.args[0])
		}
		return unknown
	case "enable":
		if slices.Contains(c.args, "-f") {
			a.report.Can(plugin.Native)
		}
	case "pwd", "type", "command", "dirs", "jobs", "compgen", "ulimit", "umask":
		return unknown
	}
	return ""
}

func echo(args []string) string {
	escapes := false
	for len(args) > 0 && len(args[0]) > 1 && args[0][0] == '-' && strings.Trim(args[0][1:], "neE") == "" {
		escapes, args = escapes || strings.Contains(args[0], "e"), args[1:]
	}
	if escapes {
		return controlEscapes(strings.Join(args, " ")) + "\n"
	}
	return strings.Join(args, " ") + "\n"
}

// printf follows the formats that only join strings.
func printf(args []string) string {
	if len(args) == 0 {
		return ""
	}
	format, values := controlEscapes(args[0]), args[1:]
	pieces := strings.Split(format, "%s")
	if strings.Count(format, "%") != len(pieces)-1 || len(format)*len(values) > maxValue {
		return derived(args...)
	}
	var out strings.Builder
	for again := true; again; again = len(values) > 0 && len(pieces) > 1 {
		for i, piece := range pieces {
			if i > 0 && len(values) > 0 {
				out.WriteString(values[0])
				values = values[1:]
			}
			out.WriteString(piece)
		}
	}
	return out.String()
}
