package policies

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/rego"
	"github.com/open-policy-agent/opa/v1/storage"
	"github.com/open-policy-agent/opa/v1/storage/inmem"
	"github.com/open-policy-agent/opa/v1/topdown"

	"github.com/sluice-run/sluice/internal/cputime"
	"github.com/sluice-run/sluice/policies/internal/source"
)

// maxCPU bounds one evaluation. The default bundle needs well under a millisecond. It is not a limit on the
// clock, under which a busy host would deny requests.
const maxCPU = 2 * time.Second

// An Engine evaluates one bundle. It is safe for concurrent use.
type Engine struct {
	data     map[string]any
	compiler *ast.Compiler
	store    storage.Store
	queries  map[string]rego.PreparedEvalQuery
}

// Compile prepares a bundle. Use [Check] first on one that a person has edited.
func Compile(ctx context.Context, bundle Bundle) (*Engine, error) {
	parsed, err := source.Parse(bundle, false)
	if err != nil {
		return nil, err
	}
	compiler := source.NewCompiler()
	compiler.Compile(parsed.Modules)
	if compiler.Failed() {
		return nil, source.Explain(compiler.Errors)
	}
	store := inmem.NewFromObjectWithOpts(parsed.Data, inmem.OptReturnASTValuesOnRead(true))
	engine := &Engine{data: parsed.Data, compiler: compiler, store: store, queries: map[string]rego.PreparedEvalQuery{}}
	for _, gate := range source.Gates {
		document := "data.sluice." + gate
		if len(compiler.GetRulesWithPrefix(ast.MustParseRef(document))) == 0 {
			return nil, fmt.Errorf("no file has rules in package sluice.%s: "+
				"a policy replaces the default one, so start from `sluice policy init DIR` and add to that", gate)
		}
		engine.queries[gate], err = rego.New(rego.Query(document), rego.Compiler(compiler), rego.Store(store),
			rego.Capabilities(source.Capabilities()), rego.StrictBuiltinErrors(true)).PrepareForEval(ctx)
		if err != nil {
			return nil, source.Explain(err)
		}
	}
	return engine, nil
}

// A Query asks one package of the bundle for its decision.
type Query struct {
	// Gate is "admission", "placement", "egress" or "release".
	Gate string
	// Input is anything that encodes as JSON.
	Input any
	// Time is what time.now_ns returns, so that a decision can be replayed.
	Time time.Time
	// Fired, if set, is told of each rule that produced a value, as "file:line name".
	Fired func(rule string)
}

// Evaluate decodes the package's document into decision, as JSON. A built-in's
// error, a conflict, an undefined document and running out of time are all errors.
func (e *Engine) Evaluate(ctx context.Context, query Query, decision any) error {
	prepared, ok := e.queries[query.Gate]
	if !ok {
		return fmt.Errorf("there is no gate %q", query.Gate)
	}
	input, err := ast.InterfaceToValue(query.Input)
	if err != nil {
		return err
	}
	options := []rego.EvalOption{rego.EvalParsedInput(input), rego.EvalTime(query.Time)}
	if query.Fired != nil {
		trace := topdown.NewBufferTracer()
		options = append(options, rego.EvalQueryTracer(trace))
		defer func() { reportFired(*trace, query.Fired) }()
	}
	bounded, stop := cputime.WithLimit(ctx, maxCPU, context.DeadlineExceeded)
	defer stop()
	results, err := prepared.Eval(bounded, options...)
	switch {
	case err != nil && ctx.Err() == nil && bounded.Err() != nil:
		return fmt.Errorf("sluice.%s took longer than %s of CPU time", query.Gate, maxCPU)
	case err != nil:
		return err
	case len(results) != 1:
		return fmt.Errorf("sluice.%s is undefined", query.Gate)
	}
	return convert("sluice."+query.Gate, results[0].Expressions[0].Value, decision)
}

// Data decodes one top-level key of the bundle's data into value, as JSON.
func (e *Engine) Data(key string, value any) error { return convert(key, e.data[key], value) }

func convert(name string, from, to any) error {
	encoded, err := json.Marshal(from)
	if err == nil {
		err = json.Unmarshal(encoded, to)
	}
	if mismatch := (*json.UnmarshalTypeError)(nil); errors.As(err, &mismatch) {
		return fmt.Errorf("%s: %s may not be a JSON %s", name, mismatch.Field, mismatch.Value)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

func reportFired(trace []*topdown.Event, fired func(string)) {
	var seen []*ast.Rule
	for _, event := range trace {
		rule, ok := event.Node.(*ast.Rule)
		if ok && event.Op == topdown.ExitOp && len(rule.Head.Args) == 0 && !slices.Contains(seen, rule) {
			seen = append(seen, rule)
			fired(fmt.Sprintf("%s:%d %s", rule.Location.File, rule.Location.Row, rule.Head.Ref().GroundPrefix()))
		}
	}
}
