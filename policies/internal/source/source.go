// Package source parses the files of a bundle, and says what a policy may call.
package source

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/util"
)

// Gates are the packages below `sluice` that a bundle must define.
var Gates = []string{"admission", "placement", "egress", "release"}

// Source is a parsed bundle.
type Source struct {
	Modules map[string]*ast.Module
	Data    map[string]any
}

// Capabilities are OPA's, less the built-ins that reach the network or the host.
var Capabilities = sync.OnceValue(func() *ast.Capabilities {
	capabilities := ast.CapabilitiesForThisVersion()
	capabilities.AllowNet = []string{}
	capabilities.Builtins = slices.DeleteFunc(slices.Clone(capabilities.Builtins), func(builtin *ast.Builtin) bool {
		return slices.Contains([]string{"http.send", "net.lookup_ip_addr", "opa.runtime"}, builtin.Name)
	})
	return capabilities
})

// NewCompiler returns a compiler that keeps to [Capabilities].
func NewCompiler() *ast.Compiler { return ast.NewCompiler().WithCapabilities(Capabilities()) }

// IsTest reports whether a file holds tests, which take no part in decisions.
func IsTest(name string) bool { return strings.HasSuffix(name, "_test.rego") }

// Parse parses the files, with or without the tests. The error has a line for each fault.
func Parse(files map[string][]byte, tests bool) (*Source, error) {
	s := &Source{Modules: map[string]*ast.Module{}, Data: map[string]any{}}
	var faults []error
	for _, name := range slices.Sorted(maps.Keys(files)) {
		switch {
		case path.Ext(name) != ".rego":
			faults = append(faults, s.addData(name, files[name]))
		case tests || !IsTest(name):
			faults = append(faults, s.addModule(name, string(files[name])))
		}
	}
	return s, errors.Join(faults...)
}

func (s *Source) addModule(name, text string) error {
	module, err := ast.ParseModuleWithOpts(name, text, ast.ParserOptions{ProcessAnnotation: true, Capabilities: Capabilities()})
	if err == nil {
		s.Modules[name] = module
		return nil
	}
	if _, old := ast.ParseModuleWithOpts(name, text, ast.ParserOptions{RegoVersion: ast.RegoV0}); old == nil {
		if _, current := ast.ParseModule(name, text); current != nil {
			return fmt.Errorf("%s: this is Rego from before version 1.0: write `deny contains msg if { … }` for `deny[msg] { … }`, "+
				"or convert it with `opa fmt --v0-v1 --write %[1]s`", name)
		}
	}
	return Explain(err)
}

func (s *Source) addData(name string, content []byte) error {
	var value any
	if err := util.Unmarshal(content, &value); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if value == nil {
		return nil
	}
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		value = map[string]any{path.Base(dir): value}
	}
	object, ok := value.(map[string]any)
	if !ok {
		return fmt.Errorf("%s: the top level must be a mapping of names to values", name)
	}
	return merge(name, s.Data, object)
}

func merge(name string, into, from map[string]any) error {
	for key, value := range from {
		present, taken := into[key]
		if !taken {
			into[key] = value
			continue
		}
		left, leftIsObject := present.(map[string]any)
		right, rightIsObject := value.(map[string]any)
		if !leftIsObject || !rightIsObject {
			return fmt.Errorf("%s: another data file also sets %q", name, key)
		}
		if err := merge(name, left, right); err != nil {
			return err
		}
	}
	return nil
}

// Explain rewrites OPA's errors as one "file:line: message" each.
func Explain(err error) error {
	var all ast.Errors
	if !errors.As(err, &all) {
		return err
	}
	faults := make([]error, len(all))
	for i, fault := range all {
		faults[i] = At(fault.Location, "%s", describe(fault))
	}
	return errors.Join(faults...)
}

// At makes an error that begins with a position.
func At(location *ast.Location, format string, args ...any) error {
	if location == nil {
		return fmt.Errorf(format, args...)
	}
	return fmt.Errorf("%s:%d: %s", location.File, location.Row, fmt.Sprintf(format, args...))
}

func describe(fault *ast.Error) string {
	if ref, ok := fault.Details.(*ast.RefErrInvalidDetail); ok && len(ref.OneOf) > 0 {
		return fmt.Sprintf("%s: there is no such field here, only %v", fault.Message, ref.OneOf)
	}
	if name, ok := strings.CutPrefix(fault.Message, "undefined function "); ok && ast.BuiltinMap[name] != nil {
		return name + " is turned off: a policy may not reach the network or the host"
	}
	return fault.Message
}
