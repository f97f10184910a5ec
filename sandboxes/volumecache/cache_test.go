package volumecache_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/wire"
	"github.com/sluice-run/sluice/sandboxes/volumecache"
)

// objects holds a listing, and one layer with one block.
type objects struct {
	sandboxes.Objects
	listing []byte
	reads   int
}

var (
	block = []byte("content")
	hash  = sha256.Sum256(block)
	top   = wire.Node{Name: wire.VolumeTop, Mode: wire.TypeFolder}
)

func (o *objects) Read(name string, use func(io.Reader) error) error {
	o.reads++
	if name == "layer" {
		return use(bytes.NewReader(append(binary.BigEndian.AppendUint32(hash[:], uint32(len(block))), block...)))
	}
	return use(bytes.NewReader(o.listing))
}

func listing(nodes ...wire.Node) (all []byte) {
	for _, node := range nodes {
		all = node.Append(all)
	}
	return all
}

func file(depth int, name string) wire.Node {
	return wire.Node{Depth: depth, Name: name, Mode: wire.TypeFile | 0o4700, Size: int64(len(block)), Blocks: []wire.Hash{hash}}
}

func version(tenant, name string, size int64) volumecache.Version {
	return volumecache.Version{
		Tenant: tenant, Volume: "v", Tree: sandboxes.Tree{Listing: name, Layers: []string{"layer"}},
		Extent: sandboxes.Extent{Bytes: size, Entries: 8},
	}
}

func open(t *testing.T, dir string, limit int64) *volumecache.Cache {
	cache, err := volumecache.Open(dir, limit)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cache.Close() })
	return cache
}

func TestAFolderIsUnpackedOnceForEachTenantWithinTheLimit(t *testing.T) {
	const size = 1 << 20
	cache, from := open(t, t.TempDir(), 2*size+size/2), &objects{listing: listing(top, file(1, "a"))}
	get := func(tenant, name string, wantReads int, want error) (dir string, release func()) {
		t.Helper()
		from.reads = 0
		dir, release, err := cache.Folder(t.Context(), version(tenant, name, size), from)
		if !errors.Is(err, want) || from.reads != wantReads {
			t.Fatalf("%s of %s: %d reads and %v", name, tenant, from.reads, err)
		}
		return dir, release
	}
	first, release := get("acme", "one", 2, nil)
	if info, err := os.Stat(first + "/a"); err != nil || info.Mode() != 0o755 || info.Size() != int64(len(block)) {
		t.Errorf("got %v, %v", info, err)
	}
	get("acme", "two", 0, volumecache.ErrNoRoom) // It is using its half.
	if other, _ := get("other", "one", 2, nil); other == first {
		t.Error("two tenants share a folder")
	}
	get("third", "one", 0, volumecache.ErrNoRoom)
	cache.Forget(volumecache.Key{Tenant: "acme", Volume: "v", Object: "one"}, 0)
	_, again := get("acme", "one", 0, nil)
	release()
	again()
	get("third", "one", 2, nil)
	if _, err := os.Stat(first); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the folder that nothing used is still there: %v", err)
	}
}

func TestOnlyAWholeObjectThatFitsIsKept(t *testing.T) {
	cache := open(t, t.TempDir(), 1<<20)
	for name, c := range map[string]struct {
		size        int
		whole, kept bool
	}{"whole": {1000, true, true}, "abandoned": {1000, false, false}, "large": {1 << 20, true, false}} {
		key := volumecache.Key{Tenant: "acme", Object: name}
		w := cache.Write(key)
		if n, err := w.Write(make([]byte, c.size)); n != c.size || err != nil || cache.Read(key) != nil {
			t.Errorf("%s: wrote %d, %v, or it could be read too soon", name, n, err)
		}
		w.Finish(c.whole)
		content := cache.Read(key)
		if (content != nil) != c.kept || cache.Read(volumecache.Key{Tenant: "other", Object: name}) != nil {
			t.Errorf("%s: kept is %v, or another tenant can read it", name, content != nil)
		}
		if content != nil {
			content.Close()
		}
	}
}

var forged = map[string][]wire.Node{
	"no top":              {file(1, "a")},
	"two tops":            {top, top},
	"a way out":           {top, file(1, "../../a")},
	"a name twice":        {top, {Depth: 1, Name: "a", Mode: wire.TypeLink, Target: "../.."}, {Depth: 1, Name: "a", Mode: wire.TypeFolder}},
	"below a link":        {top, {Depth: 1, Name: "a", Mode: wire.TypeLink, Target: "../.."}, file(2, "b")},
	"a hard link outside": {top, {Depth: 1, Name: "a", Mode: wire.TypeFile, Target: "/etc/hostname"}},
	"a device":            {top, {Depth: 1, Name: "a", Mode: 0o020666}},
	"a missing block":     {top, {Depth: 1, Name: "a", Mode: wire.TypeFile, Size: 1, Blocks: []wire.Hash{{}}}},
	"more than it said":   {top, file(1, "a"), file(1, "b"), file(1, "c")},
}

func TestAForgedListingIsRefused(t *testing.T) {
	cache := open(t, t.TempDir(), 1<<20)
	for name, nodes := range forged {
		_, _, err := cache.Folder(t.Context(), version("acme", name, 20), &objects{listing: listing(nodes...)})
		if !errors.Is(err, sandboxes.ErrDamagedVolume) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func FuzzNothingIsWrittenOutsideTheFolder(f *testing.F) {
	hardLink := wire.Node{Depth: 1, Name: "c", Mode: wire.TypeFile, Target: "a/b"}
	f.Add(listing(top, wire.Node{Depth: 1, Name: "a", Mode: wire.TypeFolder}, file(2, "b"), hardLink))
	for _, nodes := range forged {
		f.Add(listing(nodes...))
	}
	f.Fuzz(func(t *testing.T, listing []byte) {
		state := t.TempDir()
		dir, _, err := open(t, state, 1<<20).Folder(t.Context(), version("acme", "listing", 100), &objects{listing: listing})
		if err != nil && !errors.Is(err, sandboxes.ErrDamagedVolume) {
			t.Errorf("a listing that was accepted could not be written out: %v", err)
		}
		caches, _ := filepath.Glob(state + "/*")
		entries, _ := filepath.Glob(state + "/*/*")
		if len(caches) != 1 || len(entries) > 1 || len(entries) == 1 && entries[0] != dir {
			t.Errorf("beside %q there are %v and %v", dir, caches, entries)
		}
	})
}
