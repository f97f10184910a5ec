package plugin

import (
	"bytes"
	"encoding/json"
	"fmt"
	"unicode/utf8"
)

// A File is one file of an execution, or a program written inside one.
type File struct {
	Path     string `json:"path"`
	Language string `json:"language"`
	// Entry says that the execution starts with this file.
	Entry bool `json:"entry"`
	// Source is the file's exact bytes, which need not be UTF-8.
	Source []byte `json:"-"`
	// Settings is the JSON object that policy gives this plugin.
	Settings []byte `json:"-"`
	// Imports and Calls come from the analyzer of the file's language, and
	// are empty unless [Plugin.NeedsFacts] is set.
	Imports []Import `json:"imports"`
	Calls   []Call   `json:"calls"`

	cursor   int // an offset, and its position, from which PositionOf goes on
	atCursor Position
}

// A Position is a place in a file. Both numbers start at 1, and columns count code points.
type Position struct {
	Line   int `json:"line"`
	Column int `json:"column"`
}

// An Import is a module or file that a program loads.
type Import struct {
	Name string `json:"name"`
	Position
}

// A Call is a call whose target is known, or a shell command.
type Call struct {
	// Name has its aliases resolved: "os.system", however that was imported.
	Name string `json:"name"`
	Position
	// Args has nil for each argument that is not a constant string.
	Args []*string `json:"args,omitempty"`
}

// Arg returns the argument at index i, if there is one and it is a constant string.
func (c Call) Arg(i int) (string, bool) {
	if i < 0 || i >= len(c.Args) || c.Args[i] == nil {
		return "", false
	}
	return *c.Args[i], true
}

// DecodeSettings stores the settings in v as [json.Unmarshal] does, so the
// fields that policy leaves out keep their values. A setting that v has no
// field for is an error: a misspelt one would otherwise be silently off.
func (f *File) DecodeSettings(v any) error {
	if len(f.Settings) == 0 {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(f.Settings))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(v); err != nil {
		return fmt.Errorf("the plugin's settings are wrong: %w", err)
	}
	return nil
}

// PositionOf returns the position of a byte offset in Source. It takes time
// in proportion to the distance from the offset that was asked for last.
func (f *File) PositionOf(offset int) Position {
	offset = max(0, min(offset, len(f.Source)))
	if f.atCursor.Line == 0 {
		f.atCursor = Position{1, 1}
	}
	between := f.Source[min(offset, f.cursor):max(offset, f.cursor)]
	lines, columns := bytes.Count(between, []byte{'\n'}), codePoints(between)
	if offset < f.cursor {
		lines, columns = -lines, -columns
	}
	f.cursor, f.atCursor = offset, Position{f.atCursor.Line + lines, f.atCursor.Column + columns}
	if lines != 0 {
		f.atCursor.Column = 1 + codePoints(f.Source[bytes.LastIndexByte(f.Source[:offset], '\n')+1:offset])
	}
	return f.atCursor
}

func codePoints(text []byte) (n int) {
	for _, b := range text {
		if utf8.RuneStart(b) {
			n++
		}
	}
	return n
}
