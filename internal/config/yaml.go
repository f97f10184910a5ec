package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/sluice-run/sluice/internal/suggest"
	"github.com/sluice-run/sluice/internal/textfile"
)

func decodeFile(path string, config *Config) error {
	text, err := textfile.Read(path)
	if err != nil {
		return err
	}
	var document, extra yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		return err
	}
	for err == nil {
		if err = decoder.Decode(&extra); err == nil && extra.Content[0].Tag != "!!null" {
			return fmt.Errorf("line %d: a second YAML document begins; the file must be one", extra.Line)
		}
	}
	if !errors.Is(err, io.EOF) {
		return err
	}
	// Decoding comes first because it refuses an alias that holds itself.
	if err := document.Decode(new(any)); err != nil {
		return err
	}
	if err := checkKeys(document.Content[0], reflect.TypeFor[Config](), ""); err != nil {
		return err
	}
	return document.Decode(config)
}

// checkKeys reports the first key that the type has no field for, with the nearest that it has.
func checkKeys(node *yaml.Node, t reflect.Type, path string) error {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	if node.Kind == yaml.SequenceNode && t.Kind() == reflect.Slice {
		for _, item := range node.Content {
			if err := checkKeys(item, t.Elem(), path); err != nil {
				return err
			}
		}
	}
	for i := 0; node.Kind == yaml.MappingNode && i < len(node.Content); i += 2 {
		key, inner := node.Content[i], t
		switch {
		case key.Tag == "!!merge":
		case t.Kind() == reflect.Map:
			inner = t.Elem()
		case t.Kind() == reflect.Struct:
			names, types := fieldsOf(t)
			inner = types[key.Value]
			if inner == nil {
				return fmt.Errorf("line %d: there is no setting %s: %s",
					key.Line, suggest.Quote(path+key.Value), suggest.Hint(key.Value, names))
			}
		}
		if err := checkKeys(node.Content[i+1], inner, path+key.Value+"."); err != nil {
			return err
		}
	}
	return nil
}

func fieldsOf(t reflect.Type) (names []string, types map[string]reflect.Type) {
	types = map[string]reflect.Type{}
	for field := range t.Fields() {
		switch name, option, _ := strings.Cut(field.Tag.Get("yaml"), ","); {
		case option == "inline":
			innerNames, innerTypes := fieldsOf(field.Type)
			for _, name := range innerNames {
				names, types[name] = append(names, name), innerTypes[name]
			}
		case name != "" && name != "-":
			names, types[name] = append(names, name), field.Type
		}
	}
	return names, types
}

// Password reads a login's password, which may be a bcrypt hash.
func (l Login) Password() (string, error) {
	password, source := os.Getenv(l.PasswordEnv), "variable "+l.PasswordEnv
	if l.PasswordFile != "" {
		text, err := textfile.Read(l.PasswordFile)
		if err != nil {
			return "", fmt.Errorf("the password of %s: %w", l.Name, err)
		}
		password, source = strings.TrimSpace(string(text)), "file "+l.PasswordFile
	}
	if password == "" {
		return "", fmt.Errorf("the password of %s: %s is empty", l.Name, source)
	}
	return password, nil
}
