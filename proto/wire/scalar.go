package wire

import (
	"encoding/base64"
	"encoding/json"
	"math"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// scalar converts one token. If it cannot, want says what would have done.
func scalar(token json.Token, field protoreflect.FieldDescriptor) (value protoreflect.Value, want string) {
	text, isText := token.(string)
	number, isNumber := numberOf(token)
	whole := isNumber && number == math.Trunc(number) && math.Abs(number) <= 1<<53
	var ok bool
	switch field.Kind() {
	case protoreflect.StringKind:
		value, ok, want = protoreflect.ValueOfString(text), isText, "a string"
	case protoreflect.BoolKind:
		truth, isBool := token.(bool)
		value, ok, want = protoreflect.ValueOfBool(truth), isBool, "true or false"
	case protoreflect.BytesKind:
		data, err := base64.RawStdEncoding.DecodeString(anyBase64.Replace(text))
		value, ok, want = protoreflect.ValueOfBytes(data), isText && err == nil, "base64 text"
	case protoreflect.DoubleKind:
		value, ok, want = protoreflect.ValueOfFloat64(number), isNumber, "a number"
	case protoreflect.Int32Kind:
		value = protoreflect.ValueOfInt32(int32(number))
		ok = whole && math.Abs(number) <= math.MaxInt32
		want = "a whole number up to 2147483647"
	case protoreflect.Int64Kind:
		value, ok, want = protoreflect.ValueOfInt64(int64(number)), whole, "a whole number"
	case protoreflect.Uint64Kind:
		value = protoreflect.ValueOfUint64(uint64(number))
		ok = whole && number >= 0
		want = "a whole number from 0"
	case protoreflect.Uint32Kind:
		if hasOption(field, sluicev1.E_Octal) {
			return permissions(token)
		}
		value = protoreflect.ValueOfUint32(uint32(number))
		ok = whole && number >= 0 && number <= math.MaxUint32
		want = "a whole number from 0"
	case protoreflect.EnumKind:
		return enum(text, field.Enum().Values())
	case protoreflect.MessageKind:
		if field.Message().Name() == "Duration" {
			return duration(token)
		}
		moment, err := time.Parse(time.RFC3339Nano, text)
		value = protoreflect.ValueOfMessage(timestamppb.New(moment).ProtoReflect())
		ok = err == nil
		want = `a time such as "2026-01-31T09:00:00Z"`
	}
	if ok {
		want = ""
	}
	return value, want
}

// anyBase64 brings the padded and the URL-safe forms to the raw standard one.
var anyBase64 = strings.NewReplacer("-", "+", "_", "/", "=", "")

func numberOf(token json.Token) (float64, bool) {
	literal, ok := token.(json.Number)
	number, err := literal.Float64()
	return number, ok && err == nil
}

func duration(token json.Token) (protoreflect.Value, string) {
	const century = 100 * 365 * 24 * 60 * 60
	text, _ := token.(string)
	seconds, isNumber := numberOf(token)
	if parsed, err := strconv.ParseFloat(text, 64); err == nil {
		seconds, isNumber = parsed, true
	}
	span, err := time.ParseDuration(strings.ReplaceAll(text, " ", ""))
	if isNumber && math.Abs(seconds) < century {
		span, err = time.Duration(seconds*float64(time.Second)), nil
	}
	if err != nil {
		return protoreflect.Value{}, `a duration such as "30s" or "2m", or a number of seconds`
	}
	return protoreflect.ValueOfMessage(durationpb.New(span).ProtoReflect()), ""
}

// permissions reads "0755", the number 493, and also 755, which is too large
// to be anything but octal digits.
func permissions(token json.Token) (protoreflect.Value, string) {
	const all = 0o777
	digits, _ := token.(string)
	if literal, ok := token.(json.Number); ok {
		if bits, err := strconv.ParseUint(literal.String(), 10, 32); err == nil && bits <= all {
			return protoreflect.ValueOfUint32(uint32(bits)), ""
		}
		digits = literal.String()
	}
	bits, err := strconv.ParseUint(strings.TrimPrefix(digits, "0o"), 8, 32)
	if err != nil || bits > all {
		return protoreflect.Value{}, `permission bits such as "0755"`
	}
	return protoreflect.ValueOfUint32(uint32(bits)), ""
}

func enum(text string, values protoreflect.EnumValueDescriptors) (protoreflect.Value, string) {
	var known []string
	for i := range values.Len() {
		name := enumName(values.Get(i))
		if strings.EqualFold(text, name) {
			return protoreflect.ValueOfEnum(values.Get(i).Number()), ""
		}
		known = append(known, name)
	}
	return protoreflect.Value{}, "one of " + strings.Join(known[1:], ", ")
}
