// Package builtin holds the analyzers that ship with Sluice. They are ordinary plugins, built by
// scripts/build-plugins from the folders of plugins/builtin and embedded, so that building Sluice needs Go alone.
package builtin

import (
	"embed"
	"fmt"

	"github.com/klauspost/compress/zstd"
)

//go:embed wasm
var modules embed.FS

// An Analyzer says what a host must know to decide whether to load a module.
type Analyzer struct {
	Name       string
	Languages  []string
	NeedsFacts bool
}

// All returns the built-in analyzers.
func All() []Analyzer {
	return []Analyzer{
		{Name: "python", Languages: []string{"python"}},
		{Name: "javascript", Languages: []string{"javascript", "typescript"}},
		{Name: "shell", Languages: []string{"bash"}},
		{Name: "secrets", Languages: []string{"*"}},
		{Name: "packages", Languages: []string{"bash", "pip-requirements", "npm-manifest"}, NeedsFacts: true},
	}
}

// Wasm returns the analyzer's module.
func (a Analyzer) Wasm() ([]byte, error) {
	packed, err := modules.ReadFile("wasm/" + a.Name + ".wasm.zst")
	if err != nil {
		return nil, fmt.Errorf("built-in analyzer %s: %w", a.Name, err)
	}
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
	if err != nil {
		return nil, err
	}
	defer decoder.Close()
	return decoder.DecodeAll(packed, nil)
}
