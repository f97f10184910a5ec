package main

import (
	"path"
	"strings"
	"unicode/utf8"
)

// A value is a string in which each part that is only known at run time is a
// mark: a code point that text never uses. Joining and splitting strings thus
// carries along where their parts came from.
const (
	unknown    = "\ufdd0"
	home       = "\ufdd1" // the home folder's path
	scriptName = "\ufdd2" // $0
	userName   = "\ufdd9" // $USER
	fieldBreak = "\ufdd3" // between the elements of an array

	downloaded  = "\ufdd4"
	decoded     = "\ufdd5"
	credential  = "\ufdd6" // the content of a credential file
	fromPeer    = "\ufdd7" // read from a raw connection
	shellOutput = "\ufdd8" // written by a shell that reads its commands from outside

	// From here up, each mark is one particular unknown, such as a temporary file's name.
	firstSymbol = '\U00100000'
	maxValue    = 256 << 10
)

var origins = []string{downloaded, decoded, credential, fromPeer, shellOutput}

func isMark(r rune) bool { return r >= '\ufdd0' && r <= '\ufdd9' || r >= firstSymbol }

func isConstant(value string) bool { return !strings.ContainsFunc(value, isMark) }

// isOpaque reports whether nothing of the value is known but its origin.
func isOpaque(value string) bool {
	return !isConstant(value) && !strings.ContainsFunc(value, func(r rune) bool { return !isMark(r) && r != ' ' && r != '\n' })
}

// derived returns an unknown value that was computed from these.
func derived(values ...string) string {
	result := ""
	for _, origin := range origins {
		for _, value := range values {
			if strings.Contains(value, origin) {
				result += origin
				break
			}
		}
	}
	if result == "" {
		return unknown
	}
	return result
}

// either returns what is known of a value that may be a or b.
func either(a, b string) string {
	if a == b {
		return a
	}
	return derived(a, b)
}

// spell writes a value out, with the given text for its unknown parts.
func spell(value, forHome, forUnknown string) string {
	var text strings.Builder
	for _, r := range value {
		switch {
		case !isMark(r):
			text.WriteRune(r)
		case string(r) == home:
			text.WriteString(forHome)
		default:
			text.WriteString(forUnknown)
		}
	}
	return text.String()
}

// show spells a value for a message.
func show(value string) string { return spell(value, "$HOME", "…") }

// A scope is the variables, with a log by which changes can be undone.
type scope struct {
	variables map[string]string
	changes   []change
	arguments []string // $1 and so on; nil when they are not known
	symbols   rune
	copied    int
}

type change struct {
	name, old string
	existed   bool
}

func newScope() scope {
	return scope{variables: map[string]string{
		"HOME": home, "USER": userName, "SHELL": "/bin/sh", "PWD": ".", "IFS": " ", "0": scriptName, "BASH_SOURCE": scriptName,
	}}
}

func (s *scope) set(name, value string) {
	old, existed := s.variables[name]
	s.changes = append(s.changes, change{name, old, existed})
	s.variables[name] = s.bounded(value)
}

// bounded gives up on a value that is too long. A script that builds one up
// piece by piece has it copied every time, so the total counts as well.
func (s *scope) bounded(value string) string {
	if len(value) <= 1024 {
		return value
	}
	if s.copied += len(value); len(value) > maxValue || s.copied > 64*maxValue {
		return derived(value)
	}
	return value
}

func (s *scope) newSymbol() string {
	if s.symbols++; s.symbols > 0xfffd {
		return unknown
	}
	return string(firstSymbol + s.symbols)
}

// maybe walks code that might not run. A variable that it changes may have
// either value afterwards; one that it introduces keeps its value.
func (s *scope) maybe(walk func()) {
	start := len(s.changes)
	walk()
	for _, c := range s.changes[start:] {
		if c.existed {
			s.variables[c.name] = either(c.old, s.variables[c.name])
		}
	}
}

// subshell walks code whose changes to variables do not last.
func (s *scope) subshell(walk func()) {
	start := len(s.changes)
	walk()
	for i := len(s.changes) - 1; i >= start; i-- {
		if c := s.changes[i]; c.existed {
			s.variables[c.name] = c.old
		} else {
			delete(s.variables, c.name)
		}
	}
	s.changes = s.changes[:start]
}

// resolve returns a path in one form, from the working directory.
func (s *scope) resolve(name string) string {
	if first, _ := utf8.DecodeRuneInString(name); name != "" && first != '/' && !isMark(first) {
		name = s.variables["PWD"] + "/" + name
	}
	if rest, ok := strings.CutPrefix(name, home+"/.."); ok && (rest == "" || rest[0] == '/') {
		name = "/home" + rest
	} else if rest, ok := strings.CutPrefix(name, "/home/"+userName); ok {
		name = home + rest
	}
	if !isConstant(name) && strings.Contains(name, "..") {
		return name // what is above an unknown folder is unknown
	}
	return path.Clean(name)
}
