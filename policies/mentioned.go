package policies

import "github.com/open-policy-agent/opa/v1/ast"

// Mentioned returns every string in the rules and the data, with the keys of objects and the parts of references.
func (e *Engine) Mentioned() map[string]bool {
	mentioned := map[string]bool{}
	note := func(term *ast.Term) bool {
		if text, ok := term.Value.(ast.String); ok {
			mentioned[string(text)] = true
		}
		return false
	}
	for _, module := range e.compiler.Modules {
		ast.WalkTerms(module, note)
	}
	ast.WalkTerms(ast.NewTerm(ast.MustInterfaceToValue(e.data)), note) // The store was made from the same data.
	return mentioned
}
