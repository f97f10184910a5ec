package dispatch

import (
	"context"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/proto/wire"
	"github.com/sluice-run/sluice/sandboxes"
)

const (
	// pageBytes bounds the entries or changes of one response, as JSON.
	pageBytes = 512 << 10
	siftBytes = 128 << 10
	// longestName is more than any path, with its masks.
	longestName = 16 << 10
)

// plainOwner matches the names that Sluice itself gives, and small numbers. They need no scan.
var plainOwner = regexp.MustCompile(`^(root|sandbox|user|nobody|nogroup|\d{1,5})?$`)

// names holds strings that a sandbox chose, each with its form that can be released.
type names map[string]string

func (n names) add(texts ...string) {
	for _, text := range texts {
		if !plainOwner.MatchString(text) {
			n[text] = ""
		}
	}
}

func (n names) addEntry(entry sandboxes.Entry) {
	n.add(entry.Path, entry.Owner, entry.Group, entry.Target)
	for key, value := range entry.Attributes {
		n.add(key, attributeLine(key, value))
	}
}

// attributeLine lets DLP know a value by its name.
func attributeLine(key, value string) string { return key + "=" + value }

func (n names) get(text string) string {
	if released, ok := n[text]; ok {
		return released
	}
	return text
}

// screenNames passes every name through DLP. Nearly all have nothing to find, and many of those take one request.
func (r *run) screenNames(ctx context.Context, n names) error {
	for rest := slices.Collect(maps.Keys(n)); len(rest) > 0; {
		var batch [][]byte
		for size := 0; len(batch) < len(rest) && size < siftBytes; {
			size += len(rest[len(batch)])
			batch = append(batch, []byte(rest[len(batch)]))
		}
		hasFindings, err := r.dlp.Sift(ctx, batch)
		if err != nil {
			return err
		}
		for i, text := range rest[:len(batch)] {
			n[text] = strings.ToValidUTF8(text, "\uFFFD")
			if hasFindings[i] {
				n[text] = r.dlp.TextTo(ctx, "metadata", text, longestName)
			}
		}
		rest = rest[len(batch):]
	}
	return context.Cause(ctx)
}

// entry returns an entry as it is released. Its names must have been added and screened.
func (n names) entry(entry sandboxes.Entry) *sluicev1.FileEntry {
	released := &sluicev1.FileEntry{
		Path: n.get(entry.Path), Name: path.Base(n.get(entry.Path)), Type: entry.Type, Size: entry.Size, Mode: entry.Mode,
		Owner: n.get(entry.Owner), Group: n.get(entry.Group), ModifiedAt: timestamppb.New(entry.Modified),
		LinkTarget: n.get(entry.Target), TargetType: entry.TargetType, Attributes: map[string]string{},
	}
	for key, value := range entry.Attributes {
		line := n.get(attributeLine(key, value))
		released.Attributes[n.get(key)] = strings.TrimPrefix(line, n.get(key)+"=")
	}
	return released
}

// show puts an entry in the response, under the path that the caller named it by.
func (o *fileOperation) show(ctx context.Context, entry sandboxes.Entry, as string) error {
	entry.Path = as
	n := names{}
	n.addEntry(entry)
	if err := o.screenNames(ctx, n); err != nil {
		return err
	}
	o.response.Entry = n.entry(entry)
	return nil
}

// fitting returns the first items that fit in a response, and at least one.
func fitting[T proto.Message](items []T) []T {
	room := pageBytes
	for i, item := range items {
		data, _ := wire.JSON.Marshal(item) // Its strings are valid.
		if room -= len(data); room < 0 && i > 0 {
			return items[:i]
		}
	}
	return items
}
