package policies

import (
	"context"

	"github.com/open-policy-agent/opa/v1/rego"

	"github.com/sluice-run/sluice/policies/internal/source"
)

// Possible reports whether a Rego expression could hold for some values of the
// unknown references, such as "input.request". It is true unless partial
// evaluation proves otherwise.
func (e *Engine) Possible(ctx context.Context, expression string, input any, unknown []string) bool {
	bounded, cancel := context.WithTimeout(ctx, deadline)
	defer cancel()
	left, err := rego.New(rego.Query(expression), rego.Compiler(e.compiler), rego.Store(e.store),
		rego.Capabilities(source.Capabilities()), rego.Input(input), rego.Unknowns(unknown)).Partial(bounded)
	return err != nil || len(left.Queries) > 0
}
