package policies

import (
	"context"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/rego"

	"github.com/sluice-run/sluice/internal/cputime"
	"github.com/sluice-run/sluice/policies/internal/source"
)

// Possible reports whether a Rego expression could hold for some values of the
// unknown references, such as "input.request". It is true unless partial
// evaluation proves otherwise.
func (e *Engine) Possible(ctx context.Context, expression string, input any, unknown []string) bool {
	bounded, stop := cputime.WithLimit(ctx, maxCPU, context.DeadlineExceeded)
	defer stop()
	left, err := rego.New(rego.Query(expression), rego.Compiler(e.compiler), rego.Store(e.store),
		rego.Capabilities(source.Capabilities()), rego.Input(input), rego.Unknowns(unknown)).Partial(bounded)
	if err != nil {
		return true
	}
	// What is left of a negation refers to a generated rule, even if that always holds.
	always := alwaysTrue(left.Support)
	fails := func(e *ast.Expr) bool {
		term, ok := e.Terms.(*ast.Term)
		return ok && e.Negated && len(e.With) == 0 && always[term.String()]
	}
	return slices.ContainsFunc(left.Queries, func(query ast.Body) bool { return !slices.ContainsFunc(query, fails) })
}

// alwaysTrue returns the paths of the rules that are true with no condition.
func alwaysTrue(modules []*ast.Module) map[string]bool {
	yes := ast.BooleanTerm(true)
	paths := map[string]bool{}
	for _, module := range modules {
		for _, rule := range module.Rules {
			unconditional := len(rule.Body) == 0 || rule.Body.Equal(ast.NewBody(ast.NewExpr(yes)))
			if unconditional && !rule.Default && len(rule.Head.Args) == 0 && yes.Equal(rule.Head.Value) {
				paths[module.Package.Path.Extend(rule.Head.Ref()).String()] = true
			}
		}
	}
	return paths
}
