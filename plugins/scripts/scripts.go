// Package scripts tells which language a file is in, and normalises its encoding and line ends.
package scripts

import (
	"bytes"
	"encoding/binary"
	"path"
	"strings"
	"unicode/utf16"
)

// MaxFileSize is the size of the largest file that is analysed.
const MaxFileSize = 16 << 20

// Normalize returns a script as UTF-8 with no byte-order mark and with LF line
// ends. The argument is not changed.
func Normalize(script []byte) []byte {
	switch {
	case len(script)%2 != 0:
	case bytes.HasPrefix(script, []byte{0xff, 0xfe}):
		script = fromUTF16(script, binary.LittleEndian)
	case bytes.HasPrefix(script, []byte{0xfe, 0xff}):
		script = fromUTF16(script, binary.BigEndian)
	}
	script = bytes.TrimPrefix(script, []byte("\ufeff"))
	if bytes.Contains(script, []byte("\r\n")) {
		script = bytes.ReplaceAll(script, []byte("\r\n"), []byte("\n"))
	}
	// Bare carriage returns end lines only where they cannot be data in a one-line program.
	if !bytes.Contains(script, []byte("\n")) && (bytes.HasSuffix(script, []byte("\r")) || bytes.HasPrefix(script, []byte("#"))) {
		script = bytes.ReplaceAll(script, []byte("\r"), []byte("\n"))
	}
	return script
}

func fromUTF16(text []byte, order binary.ByteOrder) []byte {
	units := make([]uint16, len(text)/2)
	for i := range units {
		units[i] = order.Uint16(text[2*i:])
	}
	return []byte(string(utf16.Decode(units)))
}

// DetectLanguage returns a file's language by its name or else its #! line:
// "python", "javascript", "typescript", "bash", the manifests
// "pip-requirements" and "npm-manifest", or "" for any other file.
func DetectLanguage(name string, content []byte) string {
	base := strings.ToLower(path.Base(name))
	switch path.Ext(base) {
	case ".py", ".pyw":
		return "python"
	case ".js", ".mjs", ".cjs", ".jsx":
		return "javascript"
	case ".ts", ".mts", ".cts", ".tsx":
		return "typescript"
	case ".sh", ".bash":
		return "bash"
	}
	if head := Normalize(content[:min(len(content), 256)]); bytes.HasPrefix(head, []byte("#!")) {
		line, _, _ := strings.Cut(string(head[2:]), "\n")
		return InterpreterLanguage(WithoutEnv(strings.Fields(line)))
	}
	switch {
	case base == "package.json":
		return "npm-manifest"
	case path.Ext(base) != ".txt" && path.Ext(base) != ".in":
	case strings.Contains(base, "requirements") || path.Base(path.Dir(name)) == "requirements":
		return "pip-requirements"
	}
	return ""
}

// WithoutEnv drops a leading env, with its options and assignments.
func WithoutEnv(command []string) []string {
	if len(command) == 0 || path.Base(command[0]) != "env" {
		return command
	}
	for command = command[1:]; len(command) > 0; command = command[1:] {
		if !strings.HasPrefix(command[0], "-") && !strings.Contains(command[0], "=") {
			break
		}
	}
	return command
}

// InterpreterLanguage returns the language that a command runs, or "".
func InterpreterLanguage(command []string) string {
	if len(command) == 0 {
		return ""
	}
	switch strings.TrimRight(path.Base(command[0]), "0123456789.") {
	case "python", "pypy":
		return "python"
	case "node", "nodejs":
		return "javascript"
	case "tsx", "ts-node", "deno", "bun":
		return "typescript"
	case "sh", "bash", "dash", "ash":
		return "bash"
	}
	return ""
}
