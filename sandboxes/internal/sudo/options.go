package sudo

import (
	"errors"
	"fmt"
	"strings"
)

const usage = `usage: sudo [-bEHinS] [-D directory] [-g group] [-u user] [NAME=value] [-i | -s] [command [argument ...]]`

// options are the parsed arguments of sudo.
type options struct {
	user, group, dir string
	// keepAll keeps the caller's variables, and keep names some of them.
	keepAll bool
	keep    []string
	// set holds NAME=value pairs.
	set                               []string
	setHome, login, shell, background bool
	// answer is all that there is to do, if answered is set.
	answer   string
	answered bool
	command  []string
}

var longOptions = map[string]byte{
	"askpass": 'A', "background": 'b', "bell": 'B', "chdir": 'D', "group": 'g', "help": 'h', "list": 'l', "login": 'i',
	"non-interactive": 'n', "preserve-env": 'E', "prompt": 'p', "remove-timestamp": 'K', "reset-timestamp": 'k', "set-home": 'H',
	"shell": 's', "stdin": 'S', "user": 'u', "validate": 'v', "version": 'V',
}

func takesValue(letter byte) bool { return strings.IndexByte("Dgpu", letter) >= 0 }

func parse(args []string) (o options, err error) {
	var letters []byte
	for len(args) > 0 && o.command == nil {
		arg := args[0]
		args = args[1:]
		switch {
		case arg == "--":
			o.command = args
		case len(arg) > 1 && arg[0] == '-':
			var seen []byte
			if seen, args, err = o.option(arg, args); err != nil {
				return o, err
			}
			letters = append(letters, seen...)
		case strings.IndexByte(arg, '=') > 0 && arg[0] != '/':
			o.set = append(o.set, arg)
		default:
			o.command = append([]string{arg}, args...)
		}
	}
	switch {
	case o.login && o.shell:
		return o, errors.New("use one of -i and -s")
	case o.answered, len(o.command) > 0, o.login, o.shell:
	case strings.ContainsAny(string(letters), "kK"): // There is no password to forget.
		o.answered = true
	default:
		return o, errors.New("name a command")
	}
	return o, nil
}

// option applies one argument that starts with a dash. It returns its letters, and the arguments that are left.
func (o *options) option(arg string, args []string) (letters []byte, rest []string, err error) {
	short := arg[1:]
	if long, ok := strings.CutPrefix(arg, "--"); ok {
		name, value, hasValue := strings.Cut(long, "=")
		letter := longOptions[name]
		switch {
		case letter == 'E' && hasValue:
			o.keep = append(o.keep, strings.Split(value, ",")...)
			return nil, args, nil
		case letter == 0, hasValue && (value == "" || !takesValue(letter)):
			return nil, nil, fmt.Errorf("option %s is not supported", arg)
		}
		short = string(letter) + value
	}
	for short != "" {
		letter, value := short[0], ""
		short = short[1:]
		if takesValue(letter) {
			value, short = short, ""
			if value == "" && len(args) == 0 {
				return nil, nil, fmt.Errorf("option -%c needs a value", letter)
			} else if value == "" {
				value, args = args[0], args[1:]
			}
		}
		if err := o.apply(letter, value); err != nil {
			return nil, nil, err
		}
		letters = append(letters, letter)
	}
	return letters, args, nil
}

func (o *options) apply(letter byte, value string) error {
	answer := func(text string) { o.answer, o.answered = text, true }
	switch letter {
	case 'u':
		o.user = value
	case 'g':
		o.group = value
	case 'D':
		o.dir = value
	case 'E':
		o.keepAll = true
	case 'H':
		o.setHome = true
	case 'i':
		o.login = true
	case 's':
		o.shell = true
	case 'b':
		o.background = true
	case 'v':
		answer("")
	case 'l':
		answer("You may run the following commands on sandbox:\n    (ALL : ALL) NOPASSWD: ALL\n")
	case 'V':
		answer("Sudo of the Sluice sandbox\n")
	case 'h':
		answer(usage + "\n")
	case 'A', 'B', 'k', 'K', 'n', 'p', 'S': // These are about a password.
	default:
		return fmt.Errorf("option -%c is not supported", letter)
	}
	return nil
}

// arguments returns the program to run and its argument list, given the shell that -i or -s would use.
func (o options) arguments(shell string) (program string, args []string) {
	if !o.login && !o.shell {
		return o.command[0], o.command
	}
	args = []string{shell}
	if o.login {
		args[0] = "-" + shell[strings.LastIndexByte(shell, '/')+1:]
	}
	if len(o.command) == 0 {
		return shell, args
	}
	words := make([]string, len(o.command))
	for i, word := range o.command {
		// As with the real sudo, the shell expands variables and nothing else.
		words[i] = `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "`", "\\`", "$(", `\$(`).Replace(word) + `"`
	}
	return shell, append(args, "-c", strings.Join(words, " "))
}
