package main

import "strings"

// A wordList is a set of words, each with a space on both sides. Unlike a map
// it costs nothing to set up, and every execution starts a new instance.
type wordList string

func (l wordList) has(word string) bool {
	for rest := string(l); len(word) > 0 && len(rest) >= len(word)+2; {
		end := 1
		for rest[end] != ' ' {
			end++
		}
		if rest[1:end] == word {
			return true
		}
		rest = rest[end:]
	}
	return false
}

type option struct{ name, value string }

// options is a command line read by the usual conventions: -abc, -ovalue,
// -o value, --name=value and --.
type options struct {
	given    []option
	operands []string
}

// parseOptions reads options wherever they stand. Those in valued take a value.
func parseOptions(args []string, valued wordList) options {
	var all options
	for len(args) > 0 {
		next, ended := scanOptions(args, valued)
		all.given, args = append(all.given, next.given...), next.operands
		n := min(1, len(args))
		if ended {
			n = len(args)
		}
		all.operands, args = append(all.operands, args[:n]...), args[n:]
	}
	return all
}

// leadingOptions stops at the first operand, as a command that runs another does.
func leadingOptions(args []string, valued wordList) options {
	result, _ := scanOptions(args, valued)
	return result
}

func scanOptions(args []string, valued wordList) (result options, ended bool) {
	for !ended && len(args) > 0 && len(args[0]) > 1 && args[0][0] == '-' {
		arg := args[0]
		args = args[1:]
		add := func(name, value string, attached bool) {
			if !attached && valued.has(name) && len(args) > 0 {
				value, args = args[0], args[1:]
			}
			result.given = append(result.given, option{name, value})
		}
		if ended = arg == "--"; strings.HasPrefix(arg, "--") {
			add(strings.Cut(arg, "="))
			continue
		}
		for i := 1; i < len(arg); i++ {
			name := "-" + arg[i:i+1]
			if valued.has(name) {
				add(name, arg[i+1:], i+1 < len(arg))
				break
			}
			add(name, "", false)
		}
	}
	result.operands = args
	return result, ended
}

func (o options) has(names wordList) bool {
	_, ok := o.value(names)
	return ok
}

// first returns whichever of the names was given first.
func (o options) first(names wordList) string {
	for _, option := range o.given {
		if names.has(option.name) {
			return option.name
		}
	}
	return ""
}

func (o options) value(names wordList) (string, bool) {
	for _, option := range o.given {
		if names.has(option.name) {
			return option.value, true
		}
	}
	return "", false
}
