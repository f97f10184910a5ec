package wire

import (
	"encoding/base64"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

func appendMessage(out []byte, m protoreflect.Message) []byte {
	switch m := m.Interface().(type) {
	case *durationpb.Duration:
		return appendString(out, strconv.FormatFloat(m.AsDuration().Seconds(), 'f', -1, 64)+"s")
	case *timestamppb.Timestamp:
		return appendString(out, m.AsTime().Format(time.RFC3339Nano))
	}
	if field := bareField(m); field != nil {
		return appendField(out, field, m.Get(field))
	}
	return append(appendMembers(append(out, '{'), m), '}')
}

func appendMembers(out []byte, m protoreflect.Message) []byte {
	fields := m.Descriptor().Fields()
	for i := range fields.Len() {
		switch field := fields.Get(i); {
		case isInline(field):
			out = appendMembers(out, m.Get(field).Message())
		case m.Has(field) || hasOption(field, sluicev1.E_Always):
			out = appendKey(out, string(field.Name()))
			out = appendField(out, field, m.Get(field))
		}
	}
	return out
}

func appendField(out []byte, field protoreflect.FieldDescriptor, value protoreflect.Value) []byte {
	switch {
	case field.IsList():
		out = append(out, '[')
		for i := range value.List().Len() {
			if i > 0 {
				out = append(out, ',')
			}
			out = appendValue(out, field, value.List().Get(i))
		}
		return append(out, ']')
	case field.IsMap():
		var keys []string
		value.Map().Range(func(key protoreflect.MapKey, _ protoreflect.Value) bool {
			keys = append(keys, key.String())
			return true
		})
		slices.Sort(keys)
		out = append(out, '{')
		for _, key := range keys {
			out = appendKey(out, key)
			out = appendValue(out, field.MapValue(), value.Map().Get(protoreflect.ValueOfString(key).MapKey()))
		}
		return append(out, '}')
	}
	return appendValue(out, field, value)
}

func appendValue(out []byte, field protoreflect.FieldDescriptor, value protoreflect.Value) []byte {
	switch field.Kind() {
	case protoreflect.MessageKind:
		return appendMessage(out, value.Message())
	case protoreflect.StringKind:
		return appendString(out, value.String())
	case protoreflect.BytesKind:
		if isRawJSON(field) {
			return append(out, value.Bytes()...)
		}
		return append(base64.StdEncoding.AppendEncode(append(out, '"'), value.Bytes()), '"')
	case protoreflect.EnumKind:
		if known := field.Enum().Values().ByNumber(value.Enum()); known != nil {
			return appendString(out, enumName(known))
		}
	case protoreflect.DoubleKind:
		if math.IsNaN(value.Float()) || math.IsInf(value.Float(), 0) {
			return append(out, "null"...)
		}
		return strconv.AppendFloat(out, value.Float(), 'f', -1, 64)
	case protoreflect.Uint32Kind:
		if hasOption(field, sluicev1.E_Octal) {
			return fmt.Appendf(out, `"%04o"`, value.Uint())
		}
	}
	return fmt.Append(out, value.Interface())
}

func appendKey(out []byte, key string) []byte {
	if out[len(out)-1] != '{' {
		out = append(out, ',')
	}
	return append(appendString(out, key), ':')
}

// appendString escapes every control character, so that a reply shown on a
// terminal cannot steer it.
func appendString(out []byte, text string) []byte {
	out = append(out, '"')
	for _, r := range text {
		switch {
		case r == '"' || r == '\\':
			out = append(out, '\\', byte(r))
		case r == '\n':
			out = append(out, `\n`...)
		case r == '\t':
			out = append(out, `\t`...)
		case r < ' ' || (r >= 0x7F && r <= 0x9F) || r == '\u2028' || r == '\u2029':
			out = fmt.Appendf(out, `\u%04x`, r)
		default:
			out = utf8.AppendRune(out, r)
		}
	}
	return append(out, '"')
}

// enumName turns STATUS_OUT_OF_MEMORY into out_of_memory.
func enumName(value protoreflect.EnumValueDescriptor) string {
	_, name, _ := strings.Cut(string(value.Name()), "_")
	return strings.ToLower(name)
}
