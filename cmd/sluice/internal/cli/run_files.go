package cli

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/client/filecopy"
	"github.com/sluice-run/sluice/internal/request"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// attachFiles adds the files of --file, uploading those that would crowd the
// request if there is a client.
func (f *requestFlags) attachFiles(ctx context.Context, client *sluice.Client, r *sluice.Request) error {
	room := int64(filecopy.Inline)
	f.sources = map[string]string{}
	for _, given := range f.files {
		name, source, renamed := strings.Cut(given, "=")
		if _, err := os.Stat(given); !renamed || err == nil {
			name, source = filepath.ToSlash(given), given
			if !filepath.IsLocal(given) {
				name = filepath.Base(given)
			}
		}
		source, err := filepath.EvalSymlinks(source)
		if err != nil {
			return fmt.Errorf("--file: %w", err)
		}
		err = filepath.WalkDir(source, func(found string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() && entry.Name() == ".git" {
				return fs.SkipDir
			}
			if err == nil && found == source && !entry.IsDir() && !entry.Type().IsRegular() {
				return errors.New("it is neither a file nor a folder: save it to a file, or pipe it to standard input")
			}
			if err != nil || !entry.Type().IsRegular() { // A link in a folder could lead anywhere.
				return err
			}
			within, _ := filepath.Rel(source, found)
			file, err := attach(ctx, client, path.Join(name, filepath.ToSlash(within)), found, &room)
			r.Files, f.sources[file.GetPath()] = append(r.Files, file), found
			return err
		})
		if err != nil {
			return fmt.Errorf("--file %s: %w", given, err)
		}
	}
	return nil
}

func attach(ctx context.Context, client *sluice.Client, name, source string, room *int64) (*sluicev1.File, error) {
	content, err := os.Open(source)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	info, err := content.Stat()
	if err != nil {
		return nil, err
	}
	if client == nil {
		*room = info.Size()
	}
	file, err := filecopy.Attach(ctx, client, name, info, content, *room)
	if file.GetObject() == "" {
		*room -= info.Size()
	}
	return file, err
}

// digestOf returns the SHA-256 of a file that was sent, or "" if that cannot be known.
func (f *requestFlags) digestOf(file *sluicev1.File) string {
	var content io.Reader = bytes.NewReader(request.Content(file))
	if file.GetObject() != "" {
		source, err := os.Open(f.sources[file.Path])
		if err != nil {
			return ""
		}
		defer source.Close()
		content = source
	}
	hash := sha256.New()
	if _, err := io.Copy(hash, content); err != nil {
		return ""
	}
	return hex.EncodeToString(hash.Sum(nil))
}
