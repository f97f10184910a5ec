// Package gitpack reads git's packs and objects within fixed limits of memory
// and work, and writes packs. It trusts none of its input, and imports nothing
// of Sluice.
package gitpack

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"strings"
)

// An ID names an object, in lower-case hex.
type ID string

// IsZero reports whether id is the one that stands for no object.
func (id ID) IsZero() bool { return strings.Trim(string(id), "0") == "" }

// Short returns the start of id, for messages.
func (id ID) Short() string { return string(id[:min(len(id), 10)]) }

// A Format is the hash function of a repository.
type Format string

// The formats that git has.
const (
	SHA1   Format = "sha1"
	SHA256 Format = "sha256"
)

func (f Format) hash() hash.Hash {
	if f == SHA256 {
		return sha256.New()
	}
	return sha1.New()
}

func (f Format) size() int {
	if f == SHA256 {
		return sha256.Size
	}
	return sha1.Size
}

// Valid reports whether id has the format's length and alphabet.
func (f Format) Valid(id ID) bool {
	return len(id) == 2*f.size() && strings.Trim(string(id), "0123456789abcdef") == ""
}

// objectHash returns a hash that lacks only the object's content.
func (f Format) objectHash(kind Kind, size int64) hash.Hash {
	h := f.hash()
	fmt.Fprintf(h, "%s %d\x00", kind, size)
	return h
}

// Sum returns an object's id.
func (f Format) Sum(o Object) ID {
	h := f.objectHash(o.Kind, int64(len(o.Data)))
	h.Write(o.Data)
	return ID(hex.EncodeToString(h.Sum(nil)))
}

// A Kind is the type of an object, numbered as in a pack.
type Kind byte

// The kinds of object.
const (
	Commit Kind = 1
	Tree   Kind = 2
	Blob   Kind = 3
	Tag    Kind = 4

	offsetDelta Kind = 6
	refDelta    Kind = 7
)

func (k Kind) String() string {
	return [...]string{"", "commit", "tree", "blob", "tag", "", "", ""}[k&7]
}

// An Object is a whole object. Its Data must not be changed.
type Object struct {
	Kind Kind
	Data []byte
}

const maxParents = 128

// ParseCommit returns a commit's tree and parents. Like git, it takes as
// parents only the lines that directly follow the tree.
func (f Format) ParseCommit(data []byte) (tree ID, parents []ID, err error) {
	tree, data, ok := f.cutLink(data, "tree ")
	if !ok {
		return "", nil, errors.New("a commit names no tree")
	}
	for bytes.HasPrefix(data, []byte("parent ")) {
		var parent ID
		if parent, data, ok = f.cutLink(data, "parent "); !ok || len(parents) == maxParents {
			return "", nil, fmt.Errorf("a commit has a malformed parent, or more than %d", maxParents)
		}
		parents = append(parents, parent)
	}
	return tree, parents, nil
}

// ParseTag returns the object that a tag names.
func (f Format) ParseTag(data []byte) (ID, error) {
	id, _, ok := f.cutLink(data, "object ")
	if !ok {
		return "", errors.New("a tag names no object")
	}
	return id, nil
}

func (f Format) cutLink(data []byte, key string) (id ID, rest []byte, ok bool) {
	line, rest, _ := bytes.Cut(data, []byte("\n"))
	value, ok := bytes.CutPrefix(line, []byte(key))
	id = ID(value)
	return id, rest, ok && f.Valid(id)
}

// An Entry is one name in a tree. Its Kind is [Commit] for a submodule.
type Entry struct {
	Name string
	Kind Kind
	ID   ID
}

// ParseTree returns a tree's entries.
func (f Format) ParseTree(data []byte) ([]Entry, error) {
	var entries []Entry
	for len(data) > 0 {
		head, rest, _ := bytes.Cut(data, []byte{0})
		mode, name, _ := bytes.Cut(head, []byte(" "))
		if len(name) == 0 || len(rest) < f.size() || bytes.ContainsRune(name, '/') {
			return nil, errors.New("a tree has a malformed entry")
		}
		entry := Entry{Name: string(name), ID: ID(hex.EncodeToString(rest[:f.size()]))}
		switch string(mode) {
		case "40000", "040000":
			entry.Kind = Tree
		case "100644", "100755", "100664", "120000":
			entry.Kind = Blob
		case "160000":
			entry.Kind = Commit
		default:
			return nil, errors.New("a tree has an entry of an unknown mode")
		}
		entries, data = append(entries, entry), rest[f.size():]
	}
	return entries, nil
}
