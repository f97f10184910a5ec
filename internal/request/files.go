package request

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/sluice-run/sluice/internal/suggest"
	"github.com/sluice-run/sluice/plugins/scripts"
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
	if file.Mode = cmp.Or(file.Mode, 0o644); file.Mode > uint32(fs.ModePerm) {
		return fmt.Errorf("%s.mode is %#o, and the limit is 0777", field, file.Mode)
	}
	switch content := file.Content.(type) {
	case nil:
		return fmt.Errorf("%s needs one of text, base64 and object", field)
	case *sluicev1.File_Object:
		return CheckName(field+".object", content.Object)
	case *sluicev1.File_Text:
		content.Text = string(Script(file.Path, []byte(content.Text)))
	case *sluicev1.File_Base64:
		content.Base64 = Script(file.Path, content.Base64)
	}
	return nil
}

// Script normalises a file that an analyzer reads. Data is left as it is.
func Script(name string, content []byte) []byte {
	if scripts.DetectLanguage(name, content) == "" {
		return content
	}
	return scripts.Normalize(content)
}

// Uploaded is [Script] for an object. Analysis and dispatch both read through it.
func Uploaded(name string, object io.Reader) (io.Reader, error) {
	content := bufio.NewReader(object)
	start, err := content.Peek(content.Size())
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if scripts.DetectLanguage(name, start) == "" {
		return content, nil
	}
	script, err := io.ReadAll(io.LimitReader(content, scripts.MaxFileSize+1))
	if len(script) <= scripts.MaxFileSize { // A larger one is not analysed.
		script = scripts.Normalize(script)
	}
	return io.MultiReader(bytes.NewReader(script), content), err
}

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
