package request

import (
	"cmp"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/sluice-run/sluice/internal/suggest"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

const maxPath = 1024

// Content returns the bytes of an inline file.
func Content(file *sluicev1.File) []byte {
	if text := file.GetText(); text != "" {
		return []byte(text)
	}
	return file.GetBase64()
}

// Mode returns a file's permissions, and whether a file that it replaces keeps its own instead.
func Mode(file *sluicev1.File) (mode fs.FileMode, keep bool) {
	return fs.FileMode(cmp.Or(file.Mode, file.DefaultMode, 0o644)), file.Mode == 0
}

func files(r *sluicev1.Request) error {
	if err := count("files", len(r.Files), maxFiles); err != nil {
		return err
	}
	total, paths := 0, map[string]bool{}
	for i, file := range r.Files {
		field := fmt.Sprintf("files[%d]", i)
		if err := oneFile(field, file); err != nil {
			return err
		}
		if paths[file.Path] {
			return fmt.Errorf("%s.path: %s is given twice", field, suggest.Quote(file.Path))
		}
		paths[file.Path] = true
		total += len(file.GetText()) + len(file.GetBase64())
	}
	for i, file := range r.Files {
		for dir := path.Dir(file.Path); dir != "."; dir = path.Dir(dir) {
			if paths[dir] {
				return fmt.Errorf("files[%d].path: %s is a file, and cannot also be a folder", i, suggest.Quote(dir))
			}
		}
	}
	if err := size("files: the inline content", total, MaxInline); err != nil {
		return fmt.Errorf("%w; send large files with `upload`", err)
	}
	return nil
}

func oneFile(field string, file *sluicev1.File) (err error) {
	if file.Path, err = relative(field+".path", file.Path); err != nil {
		return err
	}
	if mode := max(file.Mode, file.DefaultMode); mode > uint32(fs.ModePerm) {
		return fmt.Errorf("%s.mode is %#o, and the limit is 0777", field, mode)
	}
	switch content := file.Content.(type) {
	case nil:
		return fmt.Errorf("%s needs one of text, base64 and object", field)
	case *sluicev1.File_Object:
		return CheckName(field+".object", content.Object)
	}
	return nil
}

// Literal returns the glob that matches one name and no other.
var Literal = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, "]", `\]`, "{", `\{`, "}", `\}`).Replace

func artifacts(r *sluicev1.Request) (err error) {
	if err := count("artifacts", len(r.Artifacts), maxList); err != nil {
		return err
	}
	for i, glob := range r.Artifacts {
		field := fmt.Sprintf("artifacts[%d]", i)
		if r.Artifacts[i], err = relative(field, glob); err != nil {
			return err
		}
		if !doublestar.ValidatePattern(r.Artifacts[i]) {
			return fmt.Errorf("%s: %s is not a valid glob", field, suggest.Quote(glob))
		}
	}
	return nil
}

// relative returns the clean form of a path inside the working directory.
func relative(field, name string) (string, error) {
	const longestPart = 255
	parts := strings.Split(name, "/")
	switch err := text(field, name, maxPath); {
	case err != nil:
		return "", err
	case path.IsAbs(name) || slices.Contains(parts, ".."):
		return "", fmt.Errorf(`%s: %s must be inside the working directory, with no ".." and no leading "/"`, field, suggest.Quote(name))
	case path.Clean(name) == "." || strings.HasSuffix(name, "/"):
		return "", fmt.Errorf("%s: %s must name a file", field, suggest.Quote(name))
	case slices.ContainsFunc(parts, func(part string) bool { return len(part) > longestPart }):
		return "", fmt.Errorf("%s has a name longer than the limit of %d bytes", field, longestPart)
	}
	return path.Clean(name), nil
}
