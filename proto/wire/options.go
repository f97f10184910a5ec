package wire

import (
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/runtime/protoimpl"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// hasOption reports whether a field has one of the options of options.proto.
func hasOption(field protoreflect.FieldDescriptor, option *protoimpl.ExtensionInfo) bool {
	set, _ := proto.GetExtension(field.Options(), option).(bool)
	return set
}

func isInline(field protoreflect.FieldDescriptor) bool {
	return field.Kind() == protoreflect.MessageKind && hasOption(field, sluicev1.E_Inline)
}

func isRawJSON(field protoreflect.FieldDescriptor) bool {
	return field.Kind() == protoreflect.BytesKind && hasOption(field, sluicev1.E_RawJson)
}

// bareField returns the field whose value stands for the whole message, or nil.
func bareField(m protoreflect.Message) protoreflect.FieldDescriptor {
	if fields := m.Descriptor().Fields(); fields.Len() == 1 && hasOption(fields.Get(0), sluicev1.E_Bare) {
		return fields.Get(0)
	}
	return nil
}

// findField returns the field that a JSON key names, and the message that has it,
// which is m or one that is inlined in m. The field is nil if there is none.
func findField(m protoreflect.Message, key string) (protoreflect.Message, protoreflect.FieldDescriptor) {
	fields := m.Descriptor().Fields()
	if field := fields.ByName(protoreflect.Name(key)); field != nil && !isInline(field) {
		return m, field
	}
	for i := range fields.Len() {
		if parent := fields.Get(i); isInline(parent) {
			if field := parent.Message().Fields().ByName(protoreflect.Name(key)); field != nil {
				return m.Mutable(parent).Message(), field
			}
		}
	}
	return m, nil
}

// keys returns the JSON keys that a message can have.
func keys(message protoreflect.MessageDescriptor) (all []string) {
	for i := range message.Fields().Len() {
		if field := message.Fields().Get(i); isInline(field) {
			all = append(all, keys(field.Message())...)
		} else {
			all = append(all, string(field.Name()))
		}
	}
	return all
}
