package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	sluice "github.com/sluice-run/sluice/clients/go"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

const (
	maxMatches   = 200
	maxMatchLine = 300
	maxListed    = 500
	// maxListPages bounds the walk through folders whose content is not shown.
	maxListPages = 20
)

// generated names the folders that searches and listings do not descend into.
var generated = []string{".git", "node_modules", "__pycache__", ".venv"}

type searchInput struct {
	Pattern    string `json:"pattern" jsonschema:"A Perl-style regular expression, matched against each line."`
	Path       string `json:"path,omitempty" jsonschema:"The folder or file to search. The default is /workspace."`
	Glob       string `json:"glob,omitempty" jsonschema:"Only files whose own name matches this, such as *.py."`
	Literal    bool   `json:"literal,omitempty" jsonschema:"The pattern is plain text."`
	IgnoreCase bool   `json:"ignore_case,omitempty"`
	Context    uint8  `json:"context,omitempty" jsonschema:"Lines to show before and after each match."`
	inSession
}

type listFilesInput struct {
	Path  string `json:"path,omitempty" jsonschema:"The folder. The default is /workspace."`
	Depth int32  `json:"depth,omitempty" jsonschema:"How many levels to show. The default is 1."`
	inSession
}

func (s *server) addSearchTools() {
	skipped := " It does not look inside " + strings.Join(generated, ", ") + "."
	addTool(s, "search_files", readsOnly,
		fmt.Sprintf("Search the sandbox's text files, and return up to %d lines as path:number:text.%s", maxMatches, skipped), s.search)
	addTool(s, "list_files", readsOnly, "List a folder of the sandbox, with the size of each file."+skipped, s.listFiles)
}

// searchScript succeeds if grep found something, found nothing (1), or was stopped by head (141).
var searchScript = fmt.Sprintf(`grep "$@" | head -n %d
case ${PIPESTATUS[0]} in 0 | 1 | 141) ;; *) exit 2 ;; esac
`, maxMatches+1)

func (s *server) search(ctx context.Context, in searchInput) (*mcp.CallToolResult, error) {
	if in.Pattern == "" {
		return nil, errors.New("pattern is empty: to list files, use list_files")
	}
	if strings.Contains(strings.TrimPrefix(in.Glob, "**/"), "/") {
		return nil, errors.New("glob is matched against a file's own name: give its folder as path")
	}
	args := []string{"-rnHI", "-P", "-e", in.Pattern}
	if in.Literal {
		args[1] = "-F"
	}
	if in.IgnoreCase {
		args = append(args, "-i")
	}
	if in.Context > 0 {
		args = append(args, fmt.Sprint("-C", in.Context))
	}
	if in.Glob != "" {
		args = append(args, "--include="+strings.TrimPrefix(in.Glob, "**/"))
	}
	for _, folder := range generated {
		args = append(args, "--exclude-dir="+folder)
	}
	if in.Path != "" {
		args = append(args, "--", in.Path)
	}
	request := needs{Timeout: 60}.request("bash", searchScript)
	request.Args, request.Concurrent = args, true
	result, err := s.do(ctx, in.inSession, request)
	if err != nil {
		return nil, err
	}
	if result.Status != sluicev1.Status_STATUS_SUCCEEDED {
		return s.reply(ctx, result), nil
	}
	return say("%s%s", verdict(result), matches(result))
}

// matches shortens lines only now, since DLP must see each whole.
func matches(result *sluice.Result) string {
	if result.Stdout == "" {
		return "\nthere are no matches"
	}
	var text strings.Builder
	for number, line := range strings.Split(strings.TrimSuffix(result.Stdout, "\n"), "\n") {
		if number == maxMatches || text.Len() > maxText {
			return fmt.Sprintf("\nnote: only the first %d lines are shown: narrow the search\n[matches]%s", number, &text)
		}
		if runes := []rune(line); len(runes) > maxMatchLine {
			line = string(runes[:maxMatchLine]) + " [... the rest of the line is left out]"
		}
		text.WriteString("\n" + line)
	}
	return "\n[matches]" + text.String()
}

func (s *server) listFiles(ctx context.Context, in listFilesInput) (*mcp.CallToolResult, error) {
	files, err := s.files(ctx, in.inSession)
	if err != nil {
		return nil, err
	}
	var lines []string
	var hidden, cursor string
	all := new(sluice.FileResponse)
	for pages := 0; pages == 0 || (cursor != "" && pages < maxListPages && len(lines) <= maxListed); pages++ {
		page, err := files.Do(ctx, "list", &sluice.FileRequest{Path: cmp.Or(in.Path, "."), Depth: in.Depth, Cursor: cursor})
		if err != nil {
			return nil, err
		}
		for _, entry := range page.Entries {
			if hidden != "" && strings.HasPrefix(entry.Path, hidden) { // A folder is followed by what it holds.
				continue
			}
			if slices.Contains(generated, entry.Name) {
				hidden = entry.Path + "/"
			}
			lines = append(lines, entryLine(entry))
		}
		cursor = page.Cursor
		all.Redactions = append(all.Redactions, page.Redactions...)
		all.Warnings = append(all.Warnings, page.Warnings...)
	}
	text := remarks(all)
	if cursor != "" || len(lines) > maxListed {
		lines = lines[:min(len(lines), maxListed)]
		text += fmt.Sprintf("\nnote: only the first %d are shown: list a smaller folder, or fewer levels", len(lines))
	}
	return say("%s", strings.TrimSpace(text+cmp.Or(section("files", strings.Join(lines, "\n")), "\nthe folder is empty")))
}

func entryLine(entry *sluicev1.FileEntry) string {
	name := shortPath(entry.Path)
	switch entry.Type {
	case "directory":
		return name + "/"
	case "symlink":
		return name + " -> " + entry.LinkTarget
	}
	return fmt.Sprintf("%s (%d bytes)", name, entry.Size)
}
