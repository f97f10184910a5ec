package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sluice-run/sluice/internal/client/filecopy"
)

type listInput struct {
	Path string `json:"path,omitempty" jsonschema:"A folder within the shared one. The default is its top."`
}

type copyInput struct {
	From string `json:"from" jsonschema:"The file or folder to copy."`
	To   string `json:"to,omitempty" jsonschema:"Its path at the destination. The default is its own name, at the top."`
	inSession
}

// addHostTools adds the only tools that touch this machine's files, and only for the folders that the user allowed.
func (s *server) addHostTools() {
	if s.Readable != nil {
		shared := "the folder that the user has shared, " + s.Readable.Name()
		addTool(s, "list_user_files", readsOnly,
			"List what is in "+shared+". Code cannot see these files until you use copy_from_user.", s.listHost)
		addTool(s, "copy_from_user", changesSandbox, "Copy a file or folder into the sandbox from "+shared+
			". Use it for data to analyse and code to test. Links and .git folders are left out.", s.copyIn)
	}
	if s.Writable != nil {
		addTool(s, "copy_to_user", destroys,
			"Give the user a file or folder from the sandbox, by copying it into their folder "+s.Writable.Name()+
				". It replaces files of the same name. The sandbox's own files are lost when the session ends, "+
				"so use this for what the user should keep.", s.copyOut)
	}
}

func (s *server) copier(in inSession) (*filecopy.Copy, error) {
	caller, err := s.caller(in)
	return filecopy.New(caller), err
}

// within returns a path as root names it. The root itself is what keeps links from leading out.
func within(root *os.Root, name string) (string, error) {
	inside := filepath.Clean(name)
	if filepath.IsAbs(inside) {
		inside, _ = filepath.Rel(root.Name(), inside) // Both are absolute.
	}
	inside = filepath.ToSlash(inside)
	switch {
	case !fs.ValidPath(inside):
		return "", fmt.Errorf("%s is outside %s, which is all that the user has allowed: give a path within it", name, root.Name())
	case filecopy.InGitFolder(inside):
		return "", errors.New(".git folders are not shared")
	}
	return inside, nil
}

func (s *server) listHost(_ context.Context, in listInput) (*mcp.CallToolResult, error) {
	folder, err := within(s.Readable, in.Path)
	if err != nil {
		return nil, err
	}
	if info, err := s.Readable.Stat(folder); err != nil || !info.IsDir() { // Opening a pipe would never return.
		return nil, fmt.Errorf("%s is not a folder within the shared one: leave out path to list its top", in.Path)
	}
	entries, err := fs.ReadDir(s.Readable.FS(), folder)
	if err != nil {
		return nil, err
	}
	var listing strings.Builder
	for _, entry := range entries {
		name := path.Join(folder, entry.Name())
		switch info, err := entry.Info(); {
		case err != nil || filecopy.InGitFolder(name):
		case entry.IsDir():
			fmt.Fprintf(&listing, "%s/\n", name)
		case entry.Type().IsRegular():
			fmt.Fprintf(&listing, "%s (%d bytes)\n", name, info.Size())
		}
	}
	return say("%s", strings.TrimSpace(cmp.Or(section("files", listing.String()), "the folder is empty")))
}

func (s *server) copyIn(ctx context.Context, in copyInput) (*mcp.CallToolResult, error) {
	source, err := within(s.Readable, in.From)
	if err != nil {
		return nil, err
	}
	c, err := s.copier(in.inSession)
	if err == nil {
		err = c.In(ctx, s.Readable.FS(), source, destination(source, in.To))
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("the shared folder has no %s: list_user_files shows what it has", source)
	}
	return copied(c, "/workspace", err)
}

func (s *server) copyOut(ctx context.Context, in copyInput) (*mcp.CallToolResult, error) {
	source := filecopy.Relative(in.From)
	target, err := within(s.Writable, destination(source, in.To))
	if err != nil {
		return nil, err
	}
	c, err := s.copier(in.inSession)
	if err == nil {
		err = c.Out(ctx, source, s.Writable, target)
	}
	return copied(c, s.Writable.Name(), err)
}

func destination(source, to string) string {
	switch {
	case filecopy.IsGlob(source):
		return to
	case to == "" || to == "." || strings.HasSuffix(to, "/"):
		return path.Join(to, path.Base(source))
	}
	return to
}

func copied(c *filecopy.Copy, folder string, err error) (*mcp.CallToolResult, error) {
	if err != nil {
		return nil, err
	}
	text := fmt.Sprintf("copied %d bytes to %s", c.Bytes, folder)
	if len(c.Masked) > 0 {
		text += "\n" + masked(c.Masked)
	}
	text += warnings(c.Warnings)
	var withheld string
	for _, name := range slices.Sorted(maps.Keys(c.Withheld)) {
		withheld += name + ": " + c.Withheld[name] + "\n"
	}
	reply, _ := say("%s",
		text+section("files", strings.Join(c.Files, "\n"))+section("left out", strings.Join(c.Skipped, "\n"))+section("withheld", withheld))
	reply.IsError = len(c.Withheld) > 0
	return reply, nil
}
