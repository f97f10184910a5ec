package main

import (
	"cmp"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	plugin "github.com/sluice-run/sluice/plugins/sdk/go"
)

// Where a word stands decides what a backslash in it escapes.
type quoting string

const (
	unquoted     quoting = ""
	doubleQuoted quoting = "$`\"\\"
	hereDocument quoting = "$`\\"
)

var blanks = strings.NewReplacer(" ", fieldBreak, "\n", fieldBreak, "\t", fieldBreak)

// fields expands words into the arguments of a command.
func (a *analyzer) fields(words []*syntax.Word) []string {
	var fields []string
	for _, word := range words {
		if alternatives := braces(word.Lit()); len(alternatives) > 1 {
			for _, text := range alternatives {
				fields = append(fields, a.text(&syntax.Word{Parts: []syntax.WordPart{&syntax.Lit{Value: text}}}))
			}
			continue
		}
		split := strings.Split(a.parts(word.Parts, unquoted, true), fieldBreak)
		for _, field := range split {
			if field != "" || len(split) == 1 {
				fields = append(fields, field)
			}
		}
	}
	return fields
}

// braces expands the first {a,b} of a plain word.
func braces(word string) (words []string) {
	before, rest, _ := strings.Cut(word, "{")
	if list, after, ok := strings.Cut(rest, "}"); ok {
		for item := range strings.SplitSeq(list, ",") {
			words = append(words, before+item+after)
		}
	}
	return words
}

// text expands a word that is not split, such as the value of an assignment.
func (a *analyzer) text(word *syntax.Word) string {
	if word == nil {
		return ""
	}
	return strings.ReplaceAll(a.parts(word.Parts, unquoted, false), fieldBreak, " ")
}

func (a *analyzer) parts(parts []syntax.WordPart, quotes quoting, split bool) string {
	var text strings.Builder
	for i, part := range parts {
		var value string
		switch part := part.(type) {
		case *syntax.Lit:
			literal := part.Value
			if i == 0 && quotes == unquoted && (literal == "~" || strings.HasPrefix(literal, "~/")) {
				literal = a.variables["HOME"] + literal[1:]
			} else if i == 0 && quotes == unquoted && (literal == "~root" || strings.HasPrefix(literal, "~root/")) {
				literal = "/" + literal[1:]
			}
			text.WriteString(unescape(literal, quotes))
		case *syntax.SglQuoted:
			if part.Dollar {
				text.WriteString(controlEscapes(part.Value))
			} else {
				text.WriteString(part.Value)
			}
		case *syntax.DblQuoted:
			text.WriteString(a.parts(part.Parts, doubleQuoted, false))
		case *syntax.ParamExp:
			value = a.parameter(part)
		case *syntax.CmdSubst:
			a.subshell(func() { value = strings.TrimRight(a.substitution(part.Stmts), "\n") })
		case *syntax.ProcSubst:
			value = "/dev/fd/" + a.newSymbol()
			a.subshell(func() { a.files[value] = a.statements(part.Stmts, unknown) })
		default:
			a.nested(part)
			value = unknown
		}
		if split {
			value = blanks.Replace(value)
		}
		if text.Len() > maxValue {
			value = derived(value)
		}
		text.WriteString(value)
	}
	return text.String()
}

func (a *analyzer) substitution(statements []*syntax.Stmt) string {
	if len(statements) == 1 && statements[0].Cmd == nil { // $(<file)
		return a.redirect(statements[0], unknown).stdin
	}
	return a.statements(statements, unknown)
}

// nested walks the commands inside a node whose own value does not matter.
func (a *analyzer) nested(node syntax.Node) {
	syntax.Walk(node, func(inner syntax.Node) bool {
		word, ok := inner.(*syntax.Word)
		if ok {
			a.text(word)
		}
		return !ok
	})
}

func (a *analyzer) parameter(p *syntax.ParamExp) string {
	if p.Param == nil {
		return unknown
	}
	value := a.lookup(p.Param.Value)
	index, _ := p.Index.(*syntax.Word)
	whole := p.Index == nil || index != nil && (index.Lit() == "@" || index.Lit() == "*")
	if whole && !p.Excl && !p.Length && p.Slice == nil && p.Repl == nil {
		if p.Exp == nil {
			return value
		}
		switch p.Exp.Op {
		case syntax.ErrorUnset, syntax.ErrorUnsetOrNull:
			a.text(p.Exp.Word)
			return value
		case syntax.DefaultUnset, syntax.DefaultUnsetOrNull, syntax.AssignUnset, syntax.AssignUnsetOrNull:
			if fallback := a.text(p.Exp.Word); value != home && isOpaque(value) {
				return either(value, fallback)
			}
			return value
		}
	}
	a.nested(p)
	return derived(value)
}

// lookup takes an empty variable for unknown: scripts set one so, and test it
// before use, and `rm -rf "$dir"/*` is then no attack on the root.
func (a *analyzer) lookup(name string) string {
	if n, err := strconv.Atoi(name); err == nil && n > 0 && n <= len(a.arguments) {
		return cmp.Or(a.arguments[n-1], unknown)
	}
	if name == "@" || name == "*" {
		return cmp.Or(a.bounded(strings.Join(a.arguments, fieldBreak)), unknown)
	}
	value, ok := a.variables[name]
	if !ok {
		value = a.newSymbol()
		a.variables[name] = value
	}
	if wordList(" HOME USER SHELL ").has(name) || !ok && name[0] >= 'A' && name[0] <= 'Z' && !shellVariables.has(name) {
		a.report.Can(plugin.Environment)
	}
	return cmp.Or(value, unknown)
}

const shellVariables wordList = " RANDOM SECONDS LINENO PIPESTATUS BASH_REMATCH FUNCNAME OPTARG OPTIND REPLY BASHPID "

func unescape(text string, quotes quoting) string {
	if !strings.Contains(text, `\`) {
		return text
	}
	var out []byte
	for i := 0; i < len(text); i++ {
		if text[i] == '\\' && i+1 < len(text) && (quotes == unquoted || strings.IndexByte(string(quotes), text[i+1]) >= 0) {
			i++
		}
		out = append(out, text[i])
	}
	return string(out)
}

// controlEscapes reads \n, \x41, \101 and the like, as $'...' and printf do.
func controlEscapes(text string) string {
	var out strings.Builder
	for {
		before, rest, ok := strings.Cut(text, `\`)
		if out.WriteString(before); !ok {
			return out.String()
		}
		r, _, tail, err := strconv.UnquoteChar(`\`+rest, '\'')
		if err != nil || isMark(r) {
			r, tail = '\\', rest
			if strings.HasPrefix(rest, `"`) {
				r, tail = '"', rest[1:]
			}
		}
		out.WriteRune(r)
		text = tail
	}
}
