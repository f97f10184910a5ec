package gitpush

import (
	"bytes"
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/stages/dispatch/egress/gitpack"
)

func TestAddedLines(t *testing.T) {
	for _, c := range []struct{ name, old, data, want string }{
		{"one line", "a\nb\nc\n", "a\nB\nc\n", "B\n"},
		{"two runs", "a\nb\n", "A\nb\nC\nD\n", "A\nC\nD\n"},
		{"no last newline", "a\nb", "a\nb\nc", "c"},
		{"saved on another system", "a\nb\n", "\uFEFFa\r\n\tb\r\n", ""},
	} {
		piece, got := Piece{added: addedLines([]byte(c.data), [][]byte{[]byte(c.old)})}, ""
		for i := range len(c.data) {
			if piece.Adds(i, i+1) {
				got += c.data[i : i+1]
			}
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

type objects map[gitpack.ID]gitpack.Object

func (o objects) add(kind gitpack.Kind, data string) gitpack.ID {
	object := gitpack.Object{Kind: kind, Data: []byte(data)}
	id := gitpack.SHA1.Sum(object)
	o[id] = object
	return id
}

func entry(mode, name string, id gitpack.ID) string {
	raw, _ := hex.DecodeString(string(id))
	return mode + " " + name + "\x00" + string(raw)
}

// review returns what is shown of a push to an empty host, and what is sent.
func (o objects) review(t *testing.T, tip gitpack.ID) (shown string, sent []gitpack.ID, err error) {
	var data bytes.Buffer
	if err := gitpack.Write(&data, gitpack.SHA1, slices.Collect(maps.Keys(o)), func(id gitpack.ID) (gitpack.Object, error) {
		return o[id], nil
	}); err != nil {
		t.Fatal(err)
	}
	pack, err := gitpack.Open(context.Background(), io.NewSectionReader(bytes.NewReader(data.Bytes()), 0, int64(data.Len())),
		gitpack.SHA1, gitpack.Limits{Objects: 1 << 20, ObjectBytes: 1 << 20, WorkBytes: 1 << 30})
	if err != nil {
		t.Fatal(err)
	}
	r := New(pack, &Host{})
	var all strings.Builder
	err = r.Additions(context.Background(), []gitpack.ID{tip}, func(p Piece) error {
		all.Write(p.Content)
		return nil
	})
	return all.String(), r.send, err
}

func TestATreeThatRepeatsItselfIsWalkedOnce(t *testing.T) {
	o := objects{}
	tree := o.add(gitpack.Tree, entry("100644", "leaf", o.add(gitpack.Blob, "content")))
	for range 100 {
		tree = o.add(gitpack.Tree, entry("40000", "a", tree)+entry("40000", "b", tree))
	}
	shown, sent, err := o.review(t, o.add(gitpack.Commit, "tree "+string(tree)+"\n"))
	if err != nil || len(sent) != len(o) || strings.Count(shown, "content") != 1 {
		t.Errorf("sent %d of %d: %v", len(sent), len(o), err)
	}
	for range 3000 {
		tree = o.add(gitpack.Tree, entry("40000", "a", tree))
	}
	if _, _, err := o.review(t, o.add(gitpack.Commit, "tree "+string(tree)+"\n")); !strings.Contains(fmt.Sprint(err),
		"a path has more than") {
		t.Errorf("got %v", err)
	}
}

// Each byte of the input adds a line, a file, a folder or a commit, made of what
// came before. Every word in an object that is sent must have been shown.
func FuzzNothingIsSentUnseen(f *testing.F) {
	f.Add([]byte{0, 1, 2, 3, 0, 5, 6, 7, 0, 9, 14, 11, 18, 255})
	f.Add([]byte("a history with merges, moves and reverts"))
	f.Fuzz(func(t *testing.T, steps []byte) {
		o := objects{}
		blobs := []gitpack.ID{o.add(gitpack.Blob, "")}
		trees := []gitpack.ID{o.add(gitpack.Tree, "")}
		commits := []gitpack.ID{o.add(gitpack.Commit, "tree "+string(trees[0])+"\n")}
		var words []string
		for i, step := range steps[:min(len(steps), 80)] {
			a, b, word := step>>2&7, step>>5, fmt.Sprintf("<word %d>", i)
			words = append(words, word)
			switch step & 3 {
			case 0:
				blobs = append(blobs, o.add(gitpack.Blob, string(o[pick(blobs, a)].Data)+word+"\n"))
			case 1:
				trees = append(trees,
					o.add(gitpack.Tree, entry("100644", "file", pick(blobs, a))+entry("100644", pick(words, b), pick(blobs, b))))
			case 2:
				trees = append(trees,
					o.add(gitpack.Tree, entry("40000", "file", pick(trees, a))+entry("40000", pick(words, b), pick(trees, b))))
			case 3:
				commits = append(commits, o.add(gitpack.Commit,
					fmt.Sprintf("tree %s\nparent %s\nparent %s\n\n%s", pick(trees, a), pick(commits, 0), pick(commits, b), word)))
			}
		}
		shown, sent, err := o.review(t, commits[len(commits)-1])
		if err != nil {
			t.Fatal(err)
		}
		for _, id := range sent {
			for _, word := range words {
				if bytes.Contains(o[id].Data, []byte(word)) && !strings.Contains(shown, word) {
					t.Fatalf("%s is sent in a %s, but was not shown", word, o[id].Kind)
				}
			}
		}
	})
}

// pick counts back from the end of a list.
func pick[T any](list []T, n byte) T { return list[len(list)-1-int(n)%len(list)] }
