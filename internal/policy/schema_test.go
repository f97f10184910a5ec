package policy

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/internal/testutil/testenv"
	"github.com/sluice-run/sluice/policies"
)

var update = flag.Bool("update", false, "rewrite policies/schema")

func schemaOf(t reflect.Type) map[string]any {
	switch t.Kind() {
	case reflect.String:
		return map[string]any{"type": "string"}
	case reflect.Bool:
		return map[string]any{"type": "boolean"}
	case reflect.Slice:
		return map[string]any{"type": "array", "items": schemaOf(t.Elem())}
	case reflect.Map:
		return map[string]any{"type": "object", "additionalProperties": schemaOf(t.Elem())}
	case reflect.Struct:
		properties := map[string]any{}
		for _, field := range reflect.VisibleFields(t) {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" {
				properties[name] = schemaOf(field.Type)
			}
		}
		return map[string]any{"type": "object", "properties": properties, "additionalProperties": false}
	}
	return map[string]any{"type": "number"}
}

func TestThePublishedSchemasDescribeTheInputs(t *testing.T) {
	for gate, input := range map[string]any{
		"admission": AdmissionInput{},
		"placement": PlacementInput{},
		"egress":    EgressInput{},
		"release":   ReleaseInput{},
	} {
		schema := schemaOf(reflect.TypeOf(input))
		schema["title"] = "The input of sluice." + gate
		want, err := json.MarshalIndent(schema, "", "  ")
		if err != nil {
			t.Fatal(err)
		}
		want = append(want, '\n')
		if *update {
			if err := os.WriteFile(filepath.Join(testenv.Root(t), "policies", "schema", gate+".json"), want, 0o644); err != nil {
				t.Fatal(err)
			}
		} else if got, _ := policies.Schema(gate); string(got) != string(want) {
			t.Errorf("the schema of %s is stale: run `make generate`", gate)
		}
	}
}
