package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/sluice-run/sluice/internal/suggest"
	"github.com/sluice-run/sluice/internal/textfile"
)

// A decoder walks the tokens with the schema in hand, so nesting can go no
// deeper than the schema does.
type decoder struct {
	*json.Decoder
	skipUnknown bool
}

func decodeJSON(data []byte, m protoreflect.Message, skipUnknown bool) error {
	data = textfile.Clean(data)
	if len(bytes.TrimSpace(data)) == 0 {
		data = []byte("{}")
	}
	if !utf8.Valid(data) {
		return errors.New("not valid JSON: it is not UTF-8 text; send other bytes as base64")
	}
	d := decoder{json.NewDecoder(bytes.NewReader(data)), skipUnknown}
	d.UseNumber()
	token, err := d.Token()
	if err == nil {
		err = d.message("", token, m)
	}
	if err == nil && len(bytes.TrimSpace(data[d.InputOffset():])) > 0 {
		return fmt.Errorf("not valid JSON: more follows the object that ends at %s", position(data, d.InputOffset()))
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("not valid JSON: it ends too soon")
	}
	if syntax := (*json.SyntaxError)(nil); errors.As(err, &syntax) {
		return fmt.Errorf("not valid JSON near %s: %w", position(data, d.InputOffset()), err)
	}
	return err
}

func position(data []byte, offset int64) string {
	before := data[:offset]
	column := utf8.RuneCount(before[bytes.LastIndexByte(before, '\n')+1:]) + 1
	return fmt.Sprintf("line %d, column %d", bytes.Count(before, []byte("\n"))+1, column)
}

// object calls member for each key of the object that open begins.
func (d decoder) object(path string, open json.Token, member func(key string) error) error {
	if open != json.Delim('{') {
		return wrongType(path, "an object", open)
	}
	seen := map[string]bool{}
	for d.More() {
		token, err := d.Token()
		if err != nil {
			return err
		}
		key, _ := token.(string)
		if seen[key] {
			return fmt.Errorf("%s is given twice", suggest.Quote(join(path, key)))
		}
		seen[key] = true
		if err := member(key); err != nil {
			return err
		}
	}
	_, err := d.Token()
	return err
}

func (d decoder) message(path string, open json.Token, m protoreflect.Message) error {
	if field := bareField(m); field != nil {
		return d.field(path, open, m, field)
	}
	return d.object(path, open, func(key string) error {
		m, field := findField(m, key)
		if field == nil && d.skipUnknown {
			return d.Decode(new(json.RawMessage))
		}
		if field == nil {
			return fmt.Errorf("unknown field %s: %s", suggest.Quote(join(path, key)), suggest.Hint(key, keys(m.Descriptor())))
		}
		if isRawJSON(field) && !field.IsList() {
			value, err := d.raw()
			m.Set(field, value)
			return err
		}
		token, err := d.Token()
		if err != nil || token == nil {
			return err
		}
		if choice := field.ContainingOneof(); choice != nil && m.WhichOneof(choice) != nil {
			return fmt.Errorf("%s has both %s and %s: give one", path, m.WhichOneof(choice).Name(), key)
		}
		return d.field(join(path, key), token, m, field)
	})
}

func (d decoder) field(path string, token json.Token, m protoreflect.Message, field protoreflect.FieldDescriptor) error {
	switch {
	case field.IsList():
		return d.list(path, token, field, m.Mutable(field).List())
	case field.IsMap():
		entries := m.Mutable(field).Map()
		return d.object(path, token, func(key string) error {
			value, err := d.next(fmt.Sprintf("%s[%s]", path, suggest.Quote(key)), field.MapValue(), entries.NewValue())
			if err == nil {
				entries.Set(protoreflect.ValueOfString(key).MapKey(), value)
			}
			return err
		})
	}
	value, err := d.value(path, token, field, m.NewField(field))
	if err == nil {
		m.Set(field, value)
	}
	return err
}

func (d decoder) list(path string, open json.Token, field protoreflect.FieldDescriptor, list protoreflect.List) error {
	if open != json.Delim('[') {
		return wrongType(path, "a list", open)
	}
	for d.More() {
		if list.Len() == maxListLength {
			return fmt.Errorf("%s has more than %d items", path, maxListLength)
		}
		value, err := d.next(fmt.Sprintf("%s[%d]", path, list.Len()), field, list.NewElement())
		if err != nil {
			return err
		}
		list.Append(value)
	}
	_, err := d.Token()
	return err
}

// maxListLength bounds the memory that a message of tiny items can claim.
const maxListLength = 100_000

func (d decoder) next(path string, field protoreflect.FieldDescriptor, empty protoreflect.Value) (protoreflect.Value, error) {
	if isRawJSON(field) {
		return d.raw()
	}
	token, err := d.Token()
	if err != nil {
		return empty, err
	}
	return d.value(path, token, field, empty)
}

// raw returns the text of the next value, whatever its type.
func (d decoder) raw() (protoreflect.Value, error) {
	var text json.RawMessage
	err := d.Decode(&text)
	return protoreflect.ValueOfBytes(text), err
}

func (d decoder) value(
	path string, token json.Token, field protoreflect.FieldDescriptor, empty protoreflect.Value,
) (protoreflect.Value, error) {
	if field.Message() != nil && field.Message().ParentFile().Package() != "google.protobuf" {
		return empty, d.message(path, token, empty.Message())
	}
	value, want := scalar(token, field)
	if want != "" {
		return empty, wrongType(path, want, token)
	}
	return value, nil
}

func wrongType(path, want string, token json.Token) error {
	if path == "" {
		path = "the message"
	}
	got := "null"
	switch token := token.(type) {
	case json.Delim:
		got = map[json.Delim]string{'{': "an object", '[': "a list"}[token]
	case string:
		got = "the string " + suggest.Quote(token)
	case json.Number:
		got = fmt.Sprintf("the number %.40s", token)
	case bool:
		got = fmt.Sprint(token)
	}
	return fmt.Errorf("%s must be %s, not %s", path, want, got)
}

func join(path, key string) string {
	if path == "" {
		return key
	}
	return path + "." + key
}
