package admin

import (
	"reflect"
	"testing"

	"github.com/sluice-run/sluice/internal/server/adminapi"
)

func TestEveryMethodHasAHandlerAndAClientMethodOfItsTypes(t *testing.T) {
	if len(handlers) != len(adminapi.Methods) {
		t.Errorf("there are %d handlers for %d methods", len(handlers), len(adminapi.Methods))
	}
	for operation, method := range adminapi.Methods {
		h, ok := handlers[operation]
		if !ok {
			t.Fatalf("%s has no handler", operation)
		}
		if h.request.ProtoReflect().Descriptor() != method.Input() || h.response.ProtoReflect().Descriptor() != method.Output() {
			t.Errorf("the handler of %s takes %T and returns %T", operation, h.request, h.response)
		}
		client, ok := reflect.TypeFor[adminapi.Client]().MethodByName(string(method.Name()))
		if !ok || client.Type.In(2) != reflect.TypeOf(h.request) || client.Type.Out(0) != reflect.TypeOf(h.response) {
			t.Errorf("the client's method %s is missing, or has other types", method.Name())
		}
	}
}
