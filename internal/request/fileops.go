package request

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/sluice-run/sluice/internal/suggest"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
)

const (
	maxFullPath = 4095
	maxDepth    = 512
	maxWatchFor = time.Minute
)

// FileOperations holds, for each operation, the fields that only it and its like may have.
var FileOperations = map[string][]protoreflect.Name{
	"list":   {"depth", "cursor"},
	"stat":   {},
	"read":   {"offset", "length"},
	"write":  {"text", "base64", "object", "mode", "default_mode", "attributes"},
	"edit":   {"old_text", "new_text", "all"},
	"mkdir":  {"mode"},
	"move":   {"to"},
	"remove": {"recursive"},
	"watch":  {"recursive", "watch", "cursor", "wait", "close"},
}

var commonFileFields = []protoreflect.Name{"session", "path", "root", "user", "labels"}

// ChangesFiles reports whether a file operation can change anything.
func ChangesFiles(operation string) bool {
	return slices.Contains([]string{"write", "edit", "mkdir", "move", "remove"}, operation)
}

// NormalizeFileRequest checks a file operation, and makes its paths clean and absolute.
func NormalizeFileRequest(operation string, r *sluicev1.FileRequest) (err error) {
	r.ProtoReflect().Range(func(field protoreflect.FieldDescriptor, _ protoreflect.Value) bool {
		if name := field.Name(); !slices.Contains(commonFileFields, name) && !slices.Contains(FileOperations[operation], name) {
			err = fmt.Errorf("%s is not a field of fs.%s: leave it out", name, operation)
		}
		return err == nil
	})
	err = cmp.Or(err, CheckName("session", r.Session), claims(&sluicev1.Request{User: r.User, Labels: r.Labels}), fileNumbers(r))
	if err != nil {
		return err
	}
	switch {
	case r.Watch != "" && (r.Path != "" || r.Recursive):
		return errors.New("watch names one that has begun: leave path and recursive out")
	case r.Watch != "":
		return CheckName("watch", r.Watch)
	case operation == "watch" && (r.Cursor != "" || r.Wait != nil || r.Close):
		return errors.New("cursor, wait and close need watch, the id that the first reply gave")
	case r.Path == "" && operation != "list" && operation != "watch":
		return errors.New("path is required")
	case strings.HasSuffix(r.Path, "/") && (operation == "write" || operation == "edit"):
		return fmt.Errorf("path: %s must name a file", suggest.Quote(r.Path))
	case operation == "edit" && r.OldText == "":
		return errors.New("old_text is required: to create or replace a whole file, use fs.write")
	case operation == "move" && r.To == "":
		return errors.New("to is required")
	case operation == "move":
		r.To, err = absolute("to", r.To)
	case operation == "write":
		err = fileContent(r)
	}
	if err == nil {
		r.Path, err = absolute("path", r.Path)
	}
	return err
}

func fileNumbers(r *sluicev1.FileRequest) error {
	_, err := strconv.ParseUint(cmp.Or(r.Cursor, "0"), 10, 48)
	switch wait := r.Wait.AsDuration(); {
	case err != nil:
		return errors.New("cursor must be the one that the reply before gave")
	case r.Depth < 0 || r.Depth > maxDepth:
		return fmt.Errorf("depth is %d, and must be from 1 to %d", r.Depth, maxDepth)
	case r.Offset < 0 || r.Length < 0:
		return errors.New("offset and length cannot be negative")
	case max(r.Mode, r.DefaultMode) > uint32(fs.ModePerm):
		return fmt.Errorf("mode is %#o, and the limit is 0777", max(r.Mode, r.DefaultMode))
	case wait < 0 || wait > maxWatchFor:
		return fmt.Errorf("wait is %s, and must be from 0s to %s", wait, maxWatchFor)
	}
	return size("old_text and new_text together", len(r.OldText)+len(r.NewText), MaxInline)
}

func fileContent(r *sluicev1.FileRequest) error {
	const longestAttribute = 250
	total := 0
	for name, value := range r.Attributes {
		if name == "" {
			return errors.New("attributes: an attribute has no name")
		}
		if err := text("attributes: a name", name, longestAttribute); err != nil {
			return err
		}
		total += len(name) + len(value)
	}
	if err := size("attributes", total, sandboxes.MaxAttributeBytes); err != nil {
		return err
	}
	switch content := r.Content.(type) {
	case nil:
		return errors.New("one of text, base64 and object is required")
	case *sluicev1.FileRequest_Object:
		return CheckName("object", content.Object)
	}
	if err := size("the content", len(r.GetText())+len(r.GetBase64()), MaxInline); err != nil {
		return fmt.Errorf("%w; send large files with `upload`", err)
	}
	return nil
}

func absolute(field, name string) (string, error) {
	if name == "~" || strings.HasPrefix(name, "~/") {
		name = sandboxes.HomeDir + name[1:]
	} else if !path.IsAbs(name) {
		name = sandboxes.WorkDir + "/" + name
	}
	return path.Clean(name), text(field, name, maxFullPath)
}

// InWorkspace returns an absolute path as a turn would name it: from the workspace, if it is in there.
func InWorkspace(name string) string {
	if name == sandboxes.WorkDir {
		return "."
	}
	return strings.TrimPrefix(name, sandboxes.WorkDir+"/")
}

// FileOf returns what a write puts at its path, as a turn would send it.
func FileOf(r *sluicev1.FileRequest) *sluicev1.File {
	file := &sluicev1.File{Path: InWorkspace(r.Path), Mode: r.Mode, DefaultMode: r.DefaultMode}
	switch content := r.Content.(type) {
	case *sluicev1.FileRequest_Object:
		file.Content = &sluicev1.File_Object{Object: content.Object}
	case *sluicev1.FileRequest_Base64:
		file.Content = &sluicev1.File_Base64{Base64: content.Base64}
	default:
		file.Content = &sluicev1.File_Text{Text: cmp.Or(r.GetText(), r.NewText)}
	}
	return file
}

// AsTurn returns a copy of a bare turn that does what a file operation does, so that policy's rules about turns apply.
// What the operation changes is among its files, and what it can reveal among its artifacts.
func AsTurn(bare *sluicev1.Request, operation string, r *sluicev1.FileRequest) *sluicev1.Request {
	turn, glob := proto.CloneOf(bare), Literal(InWorkspace(r.Path))
	if ChangesFiles(operation) {
		turn.Files = []*sluicev1.File{FileOf(r)}
	}
	switch {
	case r.Path == "": // It asks a watch for its changes, and only the holder knows the folder.
	case operation == "move":
		turn.Artifacts = []string{glob}
		turn.Files = append(turn.Files, &sluicev1.File{Path: InWorkspace(r.To)})
	case operation == "stat" || operation == "read" || operation == "edit":
		turn.Artifacts = []string{glob}
	case r.Depth > 1 || operation == "watch" && r.Recursive:
		turn.Artifacts = []string{path.Join(glob, "**")}
	case operation == "list" || operation == "watch":
		turn.Artifacts = []string{path.Join(glob, "*")}
	}
	return turn
}
