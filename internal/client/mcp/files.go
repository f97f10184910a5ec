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

	sluice "github.com/sluice-run/sluice/clients/go"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// maxRead is the largest file that read_file takes into memory to show a part of.
const maxRead = 16 << 20

type writeInput struct {
	Path    string `json:"path" jsonschema:"Where to put it, from /workspace. Folders are made as needed."`
	Content string `json:"content" jsonschema:"The whole of the file."`
	Base64  bool   `json:"base64,omitempty" jsonschema:"The content is base64, for a file that is not text."`
	inSession
}

type editInput struct {
	Path    string `json:"path" jsonschema:"The file, from /workspace."`
	OldText string `json:"old_text" jsonschema:"The exact text to replace, as read_file shows it, with enough around it to be unique."`
	NewText string `json:"new_text" jsonschema:"What to put in its place."`
	All     bool   `json:"all,omitempty" jsonschema:"Replace every match. Otherwise there must be exactly one."`
	inSession
}

type readInput struct {
	Path   string `json:"path" jsonschema:"The file, from /workspace."`
	Offset uint32 `json:"offset,omitempty" jsonschema:"The byte to begin at, to go on from an earlier part."`
	Line   uint32 `json:"line,omitempty" jsonschema:"The line to begin at, from 1, in place of offset."`
	Lines  uint32 `json:"lines,omitempty" jsonschema:"The most lines to show."`
	inSession
}

func (s *server) addFileTools() {
	addTool(s, "write_file", changesSandbox, "Create or replace a file in the sandbox. This is not the user's machine. "+
		"Source code is analysed, and the reply gives any serious findings.", s.write)
	addTool(s, "edit_file", changesSandbox,
		"Replace exact text in a file of the sandbox, and leave the rest as it is, masked values too.", s.edit)
	addTool(s, "read_file", readsOnly, "Show a file in the sandbox: text in parts of 20,000 bytes, or a PNG, JPEG or GIF as an image. "+
		"For any other kind, use run_code.", s.read)
}

// files opens a session with the user's defaults, which a file operation would open it without.
func (s *server) files(ctx context.Context, in inSession) (sluice.Files, error) {
	caller, err := s.caller(in)
	if err != nil {
		return sluice.Files{}, err
	}
	files := s.Client.Files(caller.Defaults.Session)
	files.User, files.Labels = s.Defaults.User, s.Defaults.Labels
	_, err = s.Client.Session(ctx, caller.Defaults.Session)
	if refusal, ok := errors.AsType[*sluice.Refusal](err); ok && refusal.Status == sluicev1.Status_STATUS_NOT_FOUND {
		_, err = caller.Must(ctx, new(sluice.Request))
	}
	return files, err
}

// shortPath gives a path from the workspace, if it is there.
func shortPath(absolute string) string { return strings.TrimPrefix(absolute, "/workspace/") }

func (s *server) write(ctx context.Context, in writeInput) (_ *mcp.CallToolResult, err error) {
	content := []byte(in.Content)
	if in.Base64 {
		if content, err = base64.StdEncoding.DecodeString(in.Content); err != nil {
			return nil, fmt.Errorf("content is not base64 (%w): for text, leave out base64", err)
		}
	}
	if strings.HasSuffix(in.Path, "/") {
		return nil, errors.New("path must name a file")
	}
	files, err := s.files(ctx, in.inSession)
	if err != nil {
		return nil, err
	}
	reply, err := files.Write(ctx, in.Path, bytes.NewReader(content), 0)
	if err != nil {
		return nil, err
	}
	return say("wrote %d bytes to %s%s", len(content), shortPath(reply.Entry.GetPath()), remarks(reply))
}

func (s *server) edit(ctx context.Context, in editInput) (*mcp.CallToolResult, error) {
	files, err := s.files(ctx, in.inSession)
	if err != nil {
		return nil, err
	}
	reply, err := files.Do(ctx, "edit", &sluice.FileRequest{Path: in.Path, OldText: in.OldText, NewText: in.NewText, All: in.All})
	if err != nil {
		return nil, err
	}
	return say("matches replaced in %s: %d%s", shortPath(reply.Entry.GetPath()), reply.Replaced, remarks(reply))
}

func (s *server) read(ctx context.Context, in readInput) (*mcp.CallToolResult, error) {
	files, err := s.files(ctx, in.inSession)
	if err != nil {
		return nil, err
	}
	var content bytes.Buffer
	file, err := files.ReadRange(ctx, in.Path, 0, maxRead, &content)
	if err != nil {
		return nil, err
	}
	if file.Size > maxRead {
		return nil, fmt.Errorf("%s is %d bytes, and read_file takes %d: print the part that you need with run_code",
			in.Path, file.Size, maxRead)
	}
	notes := remarks(file)
	if kind := http.DetectContentType(content.Bytes()); strings.HasPrefix(kind, "image/") && !utf8.Valid(content.Bytes()) {
		image, err := imageOf(content.Bytes())
		if err != nil {
			return nil, err
		}
		reply := &mcp.CallToolResult{Content: []mcp.Content{image}}
		if notes != "" {
			reply.Content = append(reply.Content, &mcp.TextContent{Text: notes})
		}
		return reply, nil
	} else if bytes.IndexByte(content.Bytes(), 0) >= 0 || !utf8.Valid(content.Bytes()) {
		return nil, fmt.Errorf("%s is %d bytes of %s, and not UTF-8 text: open it with run_code",
			in.Path, content.Len(), strings.TrimSuffix(kind, "; charset=utf-8"))
	}
	text, err := in.choose(content.String())
	if err != nil {
		return nil, err
	}
	if len(file.Masked) > 0 {
		notes += ". Leave each [REDACTED:…] where it is, and edit_file or write_file puts the value back" // It ends the note on masks.
	}
	return say("%s", strings.TrimPrefix(notes+"\n"+text, "\n"))
}

// choose returns the part of a file's text that was asked for.
func (in readInput) choose(text string) (string, error) {
	from := int(in.Offset)
	if in.Line > 0 {
		if from = skipLines(text, 0, in.Line-1); from == len(text) && text != "" {
			return "", fmt.Errorf("the file has only %d lines", strings.Count(strings.TrimSuffix(text, "\n"), "\n")+1)
		}
	}
	if to := skipLines(text, min(from, len(text)), in.Lines); in.Lines > 0 && to < len(text) && to-from <= maxText {
		return fmt.Sprintf("%s[... more follows from line %d ...]", text[from:to], strings.Count(text[:to], "\n")+1), nil
	}
	return part("read_file", text, from)
}

// skipLines returns the offset that lies some lines after another, or the end.
func skipLines(text string, offset int, count uint32) int {
	for line := range strings.Lines(text[offset:]) {
		if count == 0 {
			break
		}
		offset += len(line)
		count--
	}
	return offset
}

// part returns a page of text, which begins and ends between characters, and says how the tool gives the next.
func part(tool, text string, offset int) (string, error) {
	switch {
	case text == "":
		return "[the file is empty]", nil
	case offset >= len(text):
		return "", errors.New("offset is past the end")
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
	return fmt.Sprintf("%s\n[... %d more bytes: call %s with offset %d ...]", text[from:to], len(text)-to, tool, to), nil
}
