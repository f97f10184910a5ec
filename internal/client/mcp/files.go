package mcp

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sluice-run/sluice/internal/client/filecopy"
)

// maxRead is the largest file that read_file takes into memory to show a part of.
const maxRead = 16 << 20

type writeInput struct {
	Path    string `json:"path" jsonschema:"Where to put it, from /workspace. Folders are made as needed."`
	Content string `json:"content" jsonschema:"The whole of the file."`
	Base64  bool   `json:"base64,omitempty" jsonschema:"The content is base64, for a file that is not text."`
	inSession
}

type readInput struct {
	Path   string `json:"path" jsonschema:"The file, from /workspace."`
	Offset uint32 `json:"offset,omitempty" jsonschema:"The byte to begin at, to go on from an earlier part."`
	inSession
}

func (s *server) addFileTools() {
	addTool(s, "write_file", changesSandbox, "Create or replace a file in the sandbox. This is not the user's machine. "+
		"Source code is analysed as if it were run, and may be refused.", s.write)
	addTool(s, "read_file", readsOnly, "Show a file in the sandbox: text in parts of 20,000 bytes, or a PNG, JPEG or GIF as an image. "+
		"For any other kind, or to list files, use run_code.", s.read)
}

func (s *server) copier(in inSession) (*filecopy.Copy, error) {
	caller, err := s.caller(in)
	return filecopy.New(caller), err
}

func (s *server) write(ctx context.Context, in writeInput) (*mcp.CallToolResult, error) {
	c, err := s.copier(in.inSession)
	if err != nil {
		return nil, err
	}
	content := []byte(in.Content)
	if in.Base64 {
		if content, err = base64.StdEncoding.DecodeString(in.Content); err != nil {
			return nil, fmt.Errorf("content is not base64 (%w): for text, leave out base64", err)
		}
	}
	if err := c.Stream(ctx, bytes.NewReader(content), in.Path); err != nil {
		return nil, err
	}
	return say("wrote %d bytes to %s%s", len(content), c.Files[0], warnings(c.Warnings))
}

func (s *server) read(ctx context.Context, in readInput) (*mcp.CallToolResult, error) {
	c, err := s.copier(in.inSession)
	if err != nil {
		return nil, err
	}
	artifact, err := c.One(ctx, in.Path)
	if err != nil {
		return nil, err
	}
	if artifact.Size > maxRead {
		return nil, fmt.Errorf("%s is %d bytes, and read_file takes %d: print the part that you need with run_code",
			in.Path, artifact.Size, maxRead)
	}
	var content bytes.Buffer
	if err := c.Read(ctx, artifact, &content); err != nil {
		return nil, err
	}
	if kind := http.DetectContentType(content.Bytes()); strings.HasPrefix(kind, "image/") && !utf8.Valid(content.Bytes()) {
		image, err := imageOf(content.Bytes())
		if err != nil {
			return nil, err
		}
		reply := &mcp.CallToolResult{Content: []mcp.Content{image}}
		if len(c.Warnings) > 0 {
			reply.Content = append(reply.Content, &mcp.TextContent{Text: warnings(c.Warnings)})
		}
		return reply, nil
	} else if bytes.IndexByte(content.Bytes(), 0) >= 0 || !utf8.Valid(content.Bytes()) {
		return nil, fmt.Errorf("%s is %d bytes of %s, and not UTF-8 text: open it with run_code",
			in.Path, content.Len(), strings.TrimSuffix(kind, "; charset=utf-8"))
	}
	text, err := part(content.String(), int(in.Offset))
	if err != nil {
		return nil, err
	}
	if len(c.Masked) > 0 {
		text = masked(c.Masked) + ". Leave each [REDACTED:…] where it is, and write_file puts the real value back\n" + text
	}
	return say("%s", text)
}

// part returns a page of text, which begins and ends between characters.
func part(text string, offset int) (string, error) {
	switch {
	case text == "":
		return "[the file is empty]", nil
	case offset >= len(text):
		return "", errors.New("offset is past the end of the file")
	}
	between := func(at int) int {
		for at < len(text) && !utf8.RuneStart(text[at]) {
			at--
		}
		return at
	}
	from, to := between(offset), between(min(offset+maxText, len(text)))
	if to == len(text) {
		return text[from:], nil
	}
	return fmt.Sprintf("%s\n[... %d more bytes: call read_file with offset %d ...]", text[from:to], len(text)-to, to), nil
}
