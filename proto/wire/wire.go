// Package wire reads and writes the messages of the contract, and names its
// subjects.
//
// The JSON form differs from protojson: statuses are lower-case, 64-bit numbers are not quoted, durations may be
// "2m" or a number of seconds, and every error names the field at fault.
package wire

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// A Format is the value of a message's Content-Type header.
type Format string

// The formats. JSON is the default.
const (
	JSON     Format = "application/json"
	Protobuf Format = "application/protobuf"
)

// FormatOf returns the format that a Content-Type header asks for.
func FormatOf(contentType string) Format {
	mediaType, _, _ := strings.Cut(strings.ToLower(contentType), ";")
	switch strings.TrimSpace(mediaType) {
	case "application/protobuf", "application/x-protobuf", "application/proto":
		return Protobuf
	}
	return JSON
}

// Marshal encodes a message.
func (f Format) Marshal(m proto.Message) ([]byte, error) {
	if f == Protobuf {
		return proto.Marshal(m)
	}
	return appendMessage(nil, m.ProtoReflect()), nil
}

// Unmarshal decodes a message and refuses a field that it does not know, so
// that a request is never served with part of it ignored.
func (f Format) Unmarshal(data []byte, m proto.Message) error {
	if f != Protobuf {
		return decodeJSON(data, m.ProtoReflect(), false)
	}
	// An empty item takes two bytes here and a hundred in memory, so they are counted first.
	for rest, items := data, 0; len(rest) > 0; items++ {
		_, _, length := protowire.ConsumeField(rest)
		if length < 0 {
			break
		}
		rest = rest[length:]
		if items == maxListLength {
			return fmt.Errorf("the message has more than %d items", maxListLength)
		}
	}
	if err := proto.Unmarshal(data, m); err != nil {
		return fmt.Errorf("not valid protobuf: %w", err)
	}
	if name := unknownIn(m.ProtoReflect()); name != "" {
		return fmt.Errorf("%s has a protobuf field that this server does not know", name)
	}
	return nil
}

// UnmarshalReply decodes a message and passes over fields that it does not
// know, since a newer server may add some.
func (f Format) UnmarshalReply(data []byte, m proto.Message) error {
	if f == Protobuf {
		return proto.Unmarshal(data, m)
	}
	return decodeJSON(data, m.ProtoReflect(), true)
}

// PeekString returns one string field of a protobuf message without decoding the others, or "".
func PeekString(data []byte, field protowire.Number) (text string) {
	for len(data) > 0 {
		number, kind, length := protowire.ConsumeField(data)
		if length < 0 {
			return ""
		}
		if number == field && kind == protowire.BytesType {
			_, _, tag := protowire.ConsumeTag(data)
			text, _ = protowire.ConsumeString(data[tag:])
		}
		data = data[length:]
	}
	return text
}

// Subject returns the subject of a tenant's operation, such as "run".
func Subject(tenant, operation string) string { return "sluice.v1." + tenant + "." + operation }

// FileSubject returns the subject of a tenant's file operation, such as "read".
func FileSubject(tenant, operation string) string { return Subject(tenant, "fs."+operation) }

// EventSubject returns the subject of an execution's live events.
func EventSubject(tenant, id string) string { return Subject(tenant, "events."+id) }

// unknownIn names the first message in m that has unknown fields.
func unknownIn(m protoreflect.Message) (name protoreflect.Name) {
	if len(m.GetUnknown()) > 0 {
		return m.Descriptor().Name()
	}
	m.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.Message() == nil || field.IsMap():
		case field.IsList():
			for i := 0; i < value.List().Len() && name == ""; i++ {
				name = unknownIn(value.List().Get(i).Message())
			}
		default:
			name = unknownIn(value.Message())
		}
		return name == ""
	})
	return name
}
