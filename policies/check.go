package policies

import (
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/sluice-run/sluice/internal/suggest"
	"github.com/sluice-run/sluice/policies/internal/source"
)

//go:embed schema
var schemas embed.FS

// Schema returns the JSON Schema of a gate's input.
func Schema(gate string) ([]byte, error) {
	if !slices.Contains(source.Gates, gate) {
		return nil, fmt.Errorf("there is no gate %s: %s", suggest.Quote(gate), suggest.Hint(gate, source.Gates))
	}
	return schemas.ReadFile("schema/" + gate + ".json")
}

// decisions are the rules that Sluice reads from each gate.
var decisions = map[string][]string{
	"admission": {
		"deny", "warn", "hold", "hold_minutes", "limits", "quotas", "hosts", "repositories",
		"secrets", "packages", "root", "sessions", "volumes", "previews", "analyzers", "accept_soft_limits", "require_cgroups",
	},
	"placement": {"deny", "warn", "hold", "backends", "exclude"},
	"egress":    {"allow", "deny"},
	"release":   {"allow", "redact", "block"},
}

var (
	// switches are the decisions that are true or undefined. The others are sets.
	switches = []string{"packages", "root", "accept_soft_limits", "require_cgroups", "allow", "redact", "block"}
	// restrictions are the decisions that forbid something. One that nothing reads would silently allow.
	restrictions = []string{"deny", "hold", "exclude", "redact", "block", "quotas"}
)

// Check looks for mistakes that would make a rule never fire: a misspelt input
// field, setting, package or decision. Each line of the error begins with a file
// and line. With strict, unused variables and imports are errors too.
func Check(bundle Bundle, strict bool) error {
	parsed, err := source.Parse(bundle, false)
	if err != nil {
		return err
	}
	written := slices.Sorted(maps.Keys(parsed.Modules))
	compiler, err := compileTyped(parsed.Modules, strict)
	if err != nil {
		return err
	}
	var faults []error
	var read []string
	used := map[string]bool{}
	for _, name := range written {
		for _, rule := range compiler.Modules[name].Rules {
			ast.WalkTerms(rule, func(term *ast.Term) bool {
				if ref, ok := term.Value.(ast.Ref); ok && ref.HasPrefix(ast.DefaultRootRef) {
					used[ref[:min(len(ref), 4)].GroundPrefix().String()] = true
					read = append(read, ref.GroundPrefix().String()+".")
					faults = append(faults, checkData(compiler, parsed.Data, ref.GroundPrefix(), term.Location))
				}
				return false
			})
		}
	}
	for _, name := range written {
		faults = append(faults, checkNames(compiler.Modules[name], used))
	}
	return errors.Join(append(faults, checkSettings(bundle, func(path string) bool {
		return slices.ContainsFunc(read, func(ref string) bool { return strings.HasPrefix(ref, "data."+path+".") })
	}))...)
}

// compileTyped binds each gate's package to the schema of its input.
func compileTyped(modules map[string]*ast.Module, strict bool) (*ast.Compiler, error) {
	set := ast.NewSchemaSet()
	for _, gate := range source.Gates {
		var schema any
		text, err := Schema(gate)
		if err == nil {
			err = json.Unmarshal(text, &schema)
		}
		if err != nil {
			return nil, err
		}
		set.Put(ast.MustParseRef("schema."+gate), schema)
		binding := fmt.Sprintf("# METADATA\n# scope: subpackages\n# schemas:\n#   - input: schema.%s\npackage sluice.%[1]s\n", gate)
		modules["<"+gate+" schema>"] = ast.MustParseModuleWithOpts(binding, ast.ParserOptions{ProcessAnnotation: true})
	}
	compiler := source.NewCompiler().WithSchemas(set).WithUseTypeCheckAnnotations(true).WithStrict(strict)
	compiler.Compile(modules)
	if compiler.Failed() {
		return nil, source.Explain(compiler.Errors)
	}
	return compiler, nil
}

// checkData reports a reference to something that is neither a rule nor data.
func checkData(compiler *ast.Compiler, data any, ref ast.Ref, at *ast.Location) error {
	if len(compiler.GetRulesDynamicWithOpts(ref, ast.RulesOptions{})) > 0 {
		return nil
	}
	for i := 1; i < len(ref); i++ {
		object, isObject := data.(map[string]any)
		key, isName := ref[i].Value.(ast.String)
		if !isObject || !isName || len(object) == 0 {
			return nil
		}
		var present bool
		data, present = object[string(key)]
		if !present {
			return source.At(at, "%s is not in the bundle's data: %s",
				ref[:i+1], suggest.Hint(string(key), slices.Sorted(maps.Keys(object))))
		}
	}
	return nil
}

// checkNames reports a package or rule that nothing reads, and whose name is
// close to one that Sluice does, and a decision in the wrong form.
func checkNames(module *ast.Module, used map[string]bool) error {
	name := strings.TrimPrefix(module.Package.Path.String(), "data.")
	gate, _ := strings.CutPrefix(name, "sluice.")
	if name == gate || decisions[gate] == nil {
		var packages []string
		for _, gate := range source.Gates {
			packages = append(packages, "sluice."+gate)
		}
		decides := slices.ContainsFunc(module.Rules, func(rule *ast.Rule) bool { return !isUsed(rule, used) })
		if near := suggest.Nearest(name, packages); near != "" && decides {
			return source.At(module.Package.Location, "Sluice never reads package %s: did you mean %s?", name, near)
		}
		for _, rule := range module.Rules {
			if head := rule.Head.Ref()[0].String(); slices.Contains(restrictions, head) && !isUsed(rule, used) {
				return source.At(module.Package.Location, "Sluice never reads package %s, so its %s has no effect: use one of %s",
					name, head, strings.Join(packages, ", "))
			}
		}
		return nil
	}
	var faults []error
	for _, rule := range module.Rules {
		name := rule.Head.Ref()[0].String()
		if slices.Contains(decisions[gate], name) && !slices.Contains(switches, name) &&
			rule.Head.Value != nil && ast.IsScalar(rule.Head.Value.Value) {
			faults = append(faults, source.At(rule.Location, "%s is a set: write `%[1]s contains … if …`", name))
		}
		if slices.Contains(decisions[gate], name) || isUsed(rule, used) {
			continue
		}
		elsewhere := slices.ContainsFunc(source.Gates, func(other string) bool { return slices.Contains(decisions[other], name) })
		if elsewhere || suggest.Nearest(name, decisions[gate]) != "" {
			faults = append(faults,
				source.At(rule.Location, "nothing reads %s in sluice.%s: %s", name, gate, suggest.Hint(name, decisions[gate])))
		}
	}
	return errors.Join(faults...)
}

func isUsed(rule *ast.Rule, used map[string]bool) bool {
	ref := rule.Ref().GroundPrefix()
	for length := 2; length <= min(len(ref), 4); length++ {
		if used[ref[:length].String()] {
			return true
		}
	}
	return false
}
