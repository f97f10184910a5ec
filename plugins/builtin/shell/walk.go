package main

import (
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	plugin "github.com/sluice-run/sluice/plugins/sdk/go"
)

type function struct {
	body           *syntax.Stmt
	walked, active bool
}

// statements walks a list with the given input, and returns its output.
func (a *analyzer) statements(list []*syntax.Stmt, stdin string) string {
	var stdout strings.Builder
	for _, statement := range list {
		if out := a.statement(statement, stdin); stdout.Len() < maxValue {
			stdout.WriteString(out)
		}
	}
	return stdout.String()
}

func (a *analyzer) statement(s *syntax.Stmt, stdin string) string {
	if a.repeating > 0 {
		a.repeats--
	}
	streams := a.redirect(s, stdin)
	return a.deliver(s, streams, a.compound(s.Cmd, streams.stdin))
}

func (a *analyzer) compound(node syntax.Command, stdin string) (stdout string) {
	maybe := func(list ...*syntax.Stmt) {
		a.maybe(func() {
			if out := a.statements(list, stdin); out != "" {
				stdout = derived(stdout, out)
			}
		})
	}
	switch node := node.(type) {
	case nil:
	case *syntax.CallExpr:
		return a.simple(node, stdin)
	case *syntax.BinaryCmd:
		if node.Op == syntax.Pipe || node.Op == syntax.PipeAll {
			a.subshell(func() { stdout = a.statement(node.X, stdin) })
			a.subshell(func() { stdout = a.statement(node.Y, stdout) })
			break
		}
		a.chain(node, stdin, &stdout)
	case *syntax.Block:
		return a.statements(node.Stmts, stdin)
	case *syntax.Subshell:
		a.subshell(func() { stdout = a.statements(node.Stmts, stdin) })
	case *syntax.IfClause:
		for ; node != nil; node = node.Else {
			maybe(slices.Concat(node.Cond, node.Then)...)
		}
	case *syntax.CaseClause:
		a.text(node.Word)
		for _, item := range node.Items {
			a.fields(item.Patterns)
			maybe(item.Stmts...)
		}
	case *syntax.WhileClause:
		a.checkSpawningLoop(node, isEndless(node), node.Do)
		maybe(slices.Concat(node.Cond, node.Do)...)
	case *syntax.ForClause:
		a.loop(node, func() { maybe(node.Do...) })
	case *syntax.FuncDecl:
		if node.Name != nil && a.firstTime(node, "function") {
			f := &function{body: node.Body}
			a.functions[node.Name.Value], a.declared = f, append(a.declared, f)
			a.checkSelfSpawning([]*syntax.Stmt{node.Body}, node.Name.Value)
		}
	case *syntax.DeclClause:
		if node.Variant.Value == "export" {
			a.report.Can(plugin.Environment)
		}
		a.assign(node.Args)
	case *syntax.TimeClause:
		if node.Stmt != nil {
			return a.statement(node.Stmt, stdin)
		}
	case *syntax.CoprocClause:
		a.statement(node.Stmt, unknown)
	default:
		a.nested(node)
	}
	return stdout
}

// chain walks a && b || c. In a run of &&, each command can count on all before it.
func (a *analyzer) chain(node *syntax.BinaryCmd, stdin string, stdout *string) {
	rest, first := []*syntax.Stmt{node.Y}, node.X
	for node.Op == syntax.AndStmt && len(first.Redirs) == 0 {
		left, ok := first.Cmd.(*syntax.BinaryCmd)
		if !ok || left.Op != syntax.AndStmt {
			break
		}
		rest, first = append(rest, left.Y), left.X
	}
	slices.Reverse(rest)
	*stdout = a.statement(first, stdin)
	a.maybe(func() {
		if out := a.statements(rest, stdin); out != "" {
			*stdout = derived(*stdout, out)
		}
	})
}

// loop walks the body once for each item of a short list, and otherwise once.
func (a *analyzer) loop(node *syntax.ForClause, body func()) {
	each, ok := node.Loop.(*syntax.WordIter)
	if !ok {
		counted, _ := node.Loop.(*syntax.CStyleLoop)
		a.checkSpawningLoop(node, counted != nil && counted.Cond == nil, node.Do)
		a.nested(node.Loop)
		body()
		return
	}
	items := a.fields(each.Items)
	if len(items) == 0 || len(items) > 64 || a.repeats <= 0 {
		items = []string{derived(items...)}
	}
	for i, item := range items {
		if i > 0 && a.repeats <= 0 {
			break
		}
		if strings.ContainsAny(item, "*?") && credentialFile(a.resolve(item)) == "" {
			item = unknown // one match of a pattern, which the body may yet pass over
		}
		a.set(each.Name.Value, item)
		a.repeating += min(i, 1)
		body()
		a.repeating -= min(i, 1)
	}
}

// call walks a function with the arguments of one call, while the allowance
// for walking code again lasts.
func (a *analyzer) call(f *function, arguments []string, stdin string) (stdout string) {
	if f.active || f.walked && a.repeats <= 0 {
		return derived(append([]string{stdin}, arguments...)...)
	}
	if f.walked {
		a.repeating++
		defer func() { a.repeating-- }()
	}
	outer := a.arguments
	f.walked, f.active, a.arguments = true, true, arguments
	a.maybe(func() { stdout = a.statement(f.body, stdin) })
	f.active, a.arguments = false, outer
	return stdout
}

func (a *analyzer) simple(node *syntax.CallExpr, stdin string) (stdout string) {
	if len(node.Args) == 0 {
		a.assign(node.Assigns)
		return ""
	}
	words := a.fields(node.Args)
	a.subshell(func() { a.assign(node.Assigns) })
	if len(words) == 0 {
		return ""
	}
	if f := a.functions[words[0]]; f != nil {
		return a.call(f, words[1:], stdin)
	}
	return a.run(node, words, stdin)
}

func (a *analyzer) assign(assignments []*syntax.Assign) {
	for _, assignment := range assignments {
		value := a.text(assignment.Value)
		if assignment.Array != nil {
			var words []*syntax.Word
			for _, element := range assignment.Array.Elems {
				if element.Index != nil {
					a.nested(element.Index)
				}
				if element.Value != nil {
					words = append(words, element.Value)
				}
			}
			value = fieldBreak + strings.Join(a.fields(words), fieldBreak)
		}
		if assignment.Name == nil || assignment.Naked {
			continue
		}
		name := assignment.Name.Value
		switch {
		case assignment.Index != nil:
			a.nested(assignment.Index)
			value = derived(a.variables[name], value)
		case assignment.Append:
			value = a.variables[name] + value
		case name == "LD_PRELOAD":
			a.report.Can(plugin.Native)
		}
		a.set(name, value)
	}
}
