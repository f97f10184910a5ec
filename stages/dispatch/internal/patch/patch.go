// Package patch reads a git diff that was made with whole files as context, and
// writes it with the usual three lines, less any that must not be shown. Having
// both versions of each file lets DLP scan them as the files that they are.
package patch

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"slices"
	"sort"
	"strconv"
	"strings"
)

// MaxFile bounds one file's part of a diff, which holds both of its versions.
const MaxFile = 64 << 20

// A File is one file's part of a diff. The sandbox chose all of it.
type File struct {
	// Header is all that comes before the first hunk.
	Header []byte
	// Lines holds the lines of both versions, in order.
	Lines []Line
	// TooLarge says that the part is over [MaxFile], and that Lines is empty.
	TooLarge bool
}

// A Line is a line of one version of a file, or of both.
type Line struct {
	// Mark is ' ', '-' or '+'.
	Mark byte
	// Text ends with a line feed, unless the file ends without one.
	Text []byte
	// Hidden keeps a line that did not change from being written as context.
	Hidden bool
	// NearChange says that the line is one of the usual lines of context. [File.Versions] sets it.
	NearChange bool
}

// Read calls visit for each file of a diff.
func Read(diff io.Reader, visit func(*File) error) error {
	reader := bufio.NewReader(diff)
	file, size, inHunk := new(File), 0, false
	for {
		line, length, err := readLine(reader)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if size > 0 && (length == 0 || bytes.HasPrefix(line, []byte("diff --git "))) {
			if err := visit(file); err != nil {
				return err
			}
			file, size, inHunk = new(File), 0, false
		}
		if length == 0 {
			return nil
		}
		size += length
		switch {
		case size > MaxFile:
			file.TooLarge, file.Lines = true, nil
		case bytes.HasPrefix(line, []byte("@@ ")):
			inHunk = true
		case inHunk:
			file.add(line)
		default:
			file.Header = append(file.Header, line...)
		}
	}
}

// readLine returns a line, or about [MaxFile] bytes of a longer one, and its whole length.
func readLine(reader *bufio.Reader) (line []byte, length int, err error) {
	for {
		part, err := reader.ReadSlice('\n')
		if len(line) <= MaxFile {
			line = append(line, part...)
		}
		length += len(part)
		if !errors.Is(err, bufio.ErrBufferFull) {
			return line, length, err
		}
	}
}

func (f *File) add(line []byte) {
	switch mark := line[0]; {
	case mark == ' ' || mark == '-' || mark == '+':
		f.Lines = append(f.Lines, Line{Mark: mark, Text: line[1:]})
	case mark == '\\' && len(f.Lines) > 0:
		last := &f.Lines[len(f.Lines)-1]
		last.Text = bytes.TrimSuffix(last.Text, []byte("\n"))
	}
}

// Path returns the file's name after the change, or before it if the file was deleted.
func (f *File) Path() string {
	for _, label := range []string{"+++ ", "rename to ", "--- "} {
		_, rest, found := strings.Cut(string(f.Header), "\n"+label)
		name, _, _ := strings.Cut(rest, "\n")
		if !found || name == "/dev/null" {
			continue
		}
		name = unquote(strings.TrimSuffix(name, "\t"))
		if label != "rename to " {
			_, name, _ = strings.Cut(name, "/")
		}
		return name
	}
	// The first line has the same name twice.
	first, _, _ := strings.Cut(strings.TrimPrefix(string(f.Header), "diff --git "), "\n")
	return strings.TrimPrefix(unquote(first[:len(first)/2]), "a/")
}

// IsBinary reports whether git only named the file, and gave no change that could be applied.
func (f *File) IsBinary() bool {
	return bytes.Contains(f.Header, []byte("\nBinary files ")) || bytes.Contains(f.Header, []byte("\nGIT binary patch"))
}

func unquote(name string) string {
	if unquoted, err := strconv.Unquote(name); err == nil {
		return unquoted
	}
	return name
}

// A Version is a file before or after a change.
type Version struct {
	Text  []byte
	Lines []*Line
	// starts holds the offset of each line in Text.
	starts []int
}

// Versions returns the file as it was and as it is. Their lines point into f.
func (f *File) Versions() (before, after Version) {
	for i := range f.Lines {
		line := &f.Lines[i]
		near := f.Lines[max(i-contextLines, 0):min(i+contextLines+1, len(f.Lines))]
		line.NearChange = slices.ContainsFunc(near, func(l Line) bool { return l.Mark != ' ' })
		if line.Mark != '+' {
			before.add(line)
		}
		if line.Mark != '-' {
			after.add(line)
		}
	}
	return before, after
}

func (v *Version) add(line *Line) {
	v.Lines = append(v.Lines, line)
	v.starts = append(v.starts, len(v.Text))
	v.Text = append(v.Text, line.Text...)
}

// Covering returns the lines that a range of Text touches, and how many come before them.
func (v Version) Covering(offset, length int64) (skipped int, lines []*Line) {
	first := sort.SearchInts(v.starts, int(offset)+1) - 1
	return first, v.Lines[first:sort.SearchInts(v.starts, int(offset+length))]
}
