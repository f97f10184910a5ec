// Package written keeps the files that came into a session through file operations, and says which of them a turn may
// run. Such a file was analysed, but no turn has been judged with its findings.
package written

import (
	"cmp"
	"container/list"
	"fmt"
	"slices"
	"strings"
	"sync"

	"google.golang.org/protobuf/proto"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/plugins"
	"github.com/sluice-run/sluice/plugins/scripts"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

const (
	// maxBytes bounds a set. Past it the oldest files are forgotten, but never one with a grave finding.
	maxBytes = 4 << 20
	// fileBytes is about what a file takes besides its path and findings.
	fileBytes    = 100
	keptFindings = 10
)

// A File is never changed once it is in a set.
type File = innerv1.WrittenFile

// NewFile keeps the first of a file's findings, which are the gravest.
func NewFile(path string, source bool, findings []*sluicev1.Finding) *File {
	file := &File{Path: []byte(path), Source: source}
	for _, finding := range findings[:min(len(findings), keptFindings)] {
		kept := proto.CloneOf(finding)
		kept.Path, kept.Message = "", fmt.Sprintf("%.200s", kept.Message)
		file.Findings = append(file.Findings, kept)
	}
	return file
}

// Gravity orders files by their gravest finding. It is negative for a file with none.
func Gravity(file *File) int {
	if len(file.Findings) == 0 {
		return -1
	}
	return plugins.Severity(file.Findings[0].Severity).Rank()
}

func isGrave(file *File) bool { return Gravity(file) >= plugins.Severity("high").Rank() }

func sizeOf(file *File) int { return fileBytes + proto.Size(file) }

// A Set holds files by path. It is safe for concurrent use, and its zero value is empty.
type Set struct {
	mu sync.Mutex
	// minor and grave hold the files, oldest first.
	minor, grave list.List
	byPath       map[string]*list.Element
	// size counts all files, and graveSize the grave ones.
	size, graveSize int
}

// HasRoom reports whether a file can be added without growing past the limit.
func (s *Set) HasRoom(file *File) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !isGrave(file) || s.graveSize+sizeOf(file) <= maxBytes/2
}

// Put adds files, in place of those with the same paths.
func (s *Set) Put(files ...*File) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, file := range files {
		s.put(file)
	}
}

// Expect adds a file that is about to be written, unless its path has one that is as grave.
func (s *Set) Expect(file *File) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if old := s.get(string(file.Path)); old == nil || Gravity(old) < Gravity(file) {
		s.put(file)
	}
}

// Replace puts a file, or with nil nothing, in place of one that is still in the set.
func (s *Set) Replace(old, file *File) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.get(string(old.Path)) != old {
		return
	}
	s.remove(string(old.Path))
	if file != nil {
		s.put(file)
	}
}

// Below returns the file at a path, or those in the folder there, in order of path.
func (s *Set) Below(path string) (files []*File) {
	s.mu.Lock()
	defer s.mu.Unlock()
	folder := strings.TrimSuffix(path, "/") + "/"
	for name := range s.byPath {
		if name == path || strings.HasPrefix(name, folder) {
			files = append(files, s.get(name))
		}
	}
	slices.SortFunc(files, func(a, b *File) int { return cmp.Compare(string(a.Path), string(b.Path)) })
	return files
}

// All returns every file, the oldest of each gravity first.
func (s *Set) All() (files []*File) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, line := range []*list.List{&s.minor, &s.grave} {
		for element := line.Front(); element != nil; element = element.Next() {
			files = append(files, element.Value.(*File))
		}
	}
	return files
}

// With returns every file, and those of an earlier list whose paths are no longer in the set.
func (s *Set) With(earlier []*File) []*File {
	now, paths := s.All(), map[string]bool{}
	for _, file := range now {
		paths[string(file.Path)] = true
	}
	return append(slices.DeleteFunc(slices.Clone(earlier), func(file *File) bool { return paths[string(file.Path)] }), now...)
}

// Moved returns a file as it is after the path from, which is its own or a folder's above it, has become to.
func Moved(file *File, from, to string) *File {
	name := to + string(file.Path[len(from):])
	return &File{Path: []byte(name), Source: file.Source || scripts.DetectLanguage(name, nil) != "", Findings: file.Findings}
}

func (s *Set) get(path string) *File {
	if element := s.byPath[path]; element != nil {
		return element.Value.(*File)
	}
	return nil
}

func (s *Set) count(file *File, sign int) *list.List {
	s.size += sign * sizeOf(file)
	if !isGrave(file) {
		return &s.minor
	}
	s.graveSize += sign * sizeOf(file)
	return &s.grave
}

func (s *Set) put(file *File) {
	if s.byPath == nil {
		s.byPath = map[string]*list.Element{}
	}
	s.remove(string(file.Path))
	s.byPath[string(file.Path)] = s.count(file, 1).PushBack(file)
	for s.size > maxBytes && s.minor.Len() > 0 {
		s.remove(string(s.minor.Front().Value.(*File).Path))
	}
}

func (s *Set) remove(path string) {
	if element := s.byPath[path]; element != nil {
		s.count(element.Value.(*File), -1).Remove(element)
		delete(s.byPath, path)
	}
}
