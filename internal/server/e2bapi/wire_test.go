package e2bapi

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/sluice-run/sluice/internal/server/e2bapi/internal/envd/filesystem"
	"github.com/sluice-run/sluice/internal/server/e2bapi/internal/envd/process"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

// printDescriptor loads one generated module of the SDK, and nothing else of it.
const printDescriptor = `
import importlib.util, runpy, sys
folder = importlib.util.find_spec("e2b").submodule_search_locations[0]
module = runpy.run_path("{0}/envd/{1}/{1}_pb.py".format(folder, sys.argv[1]))
sys.stdout.buffer.write(module["desc"]().proto.to_binary())
`

// A scope is a file or a message.
type scope interface {
	Messages() protoreflect.MessageDescriptors
	Enums() protoreflect.EnumDescriptors
}

// facts returns a line for each field, value and method in a scope, with all of it that shows on the wire.
func facts(in scope) (lines []string) {
	for i := range in.Enums().Len() {
		for values, j := in.Enums().Get(i).Values(), 0; j < values.Len(); j++ {
			lines = append(lines, fmt.Sprint(values.Get(j).FullName(), " ", values.Get(j).Number()))
		}
	}
	for i := range in.Messages().Len() {
		message := in.Messages().Get(i)
		lines = append(lines, facts(message)...)
		for j := range message.Fields().Len() {
			f := message.Fields().Get(j)
			kind := protodesc.ToFieldDescriptorProto(f).GetTypeName()
			lines = append(lines, fmt.Sprintln(f.FullName(), f.JSONName(), f.Number(), f.Cardinality(), f.Kind(), kind, f.HasPresence()))
		}
	}
	if file, ok := in.(protoreflect.FileDescriptor); ok {
		for methods, i := file.Services().Get(0).Methods(), 0; i < methods.Len(); i++ {
			m := methods.Get(i)
			lines = append(lines, fmt.Sprintln(m.FullName(), m.Input().FullName(), m.Output().FullName(), m.IsStreamingClient(), m.IsStreamingServer()))
		}
	}
	return lines
}

func TestOurProtosAreThoseOfTheSDK(t *testing.T) {
	python := filepath.Join(testenv.Root(t), ".tools", "e2b", "bin", "python")
	for _, ours := range []protoreflect.FileDescriptor{process.File_process_process_proto, filesystem.File_filesystem_filesystem_proto} {
		data, err := exec.Command(python, "-c", printDescriptor, string(ours.Package())).Output()
		if err != nil {
			t.Fatalf("this test needs E2B's SDK, from `make tools`: %v", err)
		}
		descriptor := new(descriptorpb.FileDescriptorProto)
		if err := proto.Unmarshal(data, descriptor); err != nil {
			t.Fatal(err)
		}
		theirs, err := protodesc.NewFile(descriptor, protoregistry.GlobalFiles)
		if err != nil {
			t.Fatal(err)
		}
		got, want := facts(ours), facts(theirs)
		for _, line := range slices.Concat(got, want) {
			if slices.Contains(got, line) != slices.Contains(want, line) {
				t.Errorf("in ours: %t; in the SDK's: %t: %s", slices.Contains(got, line), slices.Contains(want, line), line)
			}
		}
	}
}
