package unpack

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/sluice-run/sluice/internal/scan/unpack/internal/format"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// zipOf takes names and contents in turn, and lets change alter each header.
func zipOf(change func(*zip.FileHeader), files ...string) string {
	var out bytes.Buffer
	w := zip.NewWriter(&out)
	w.RegisterCompressor(98, func(w io.Writer) (io.WriteCloser, error) { return gzip.NewWriter(w), nil })
	for file := range slices.Chunk(files, 2) {
		h := &zip.FileHeader{Name: file[0], Method: zip.Deflate, Comment: "member comment"}
		if change != nil {
			change(h)
		}
		must(io.WriteString(must(w.CreateHeader(h)), file[1]))
	}
	check(errors.Join(w.SetComment("archive comment"), w.Close()))
	return out.String()
}

func tarOf(files ...string) string {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for file := range slices.Chunk(files, 2) {
		check(w.WriteHeader(&tar.Header{Name: file[0], Size: int64(len(file[1])), PAXRecords: map[string]string{"comment": "pax note"}}))
		must(io.WriteString(w, file[1]))
	}
	check(w.WriteHeader(&tar.Header{Name: "link", Typeflag: tar.TypeSymlink, Linkname: "link target"}))
	check(w.Close())
	return out.String()
}

func gzipOf(name, text string) string {
	var out bytes.Buffer
	w := must(gzip.NewWriterLevel(&out, gzip.BestSpeed))
	w.Name = name
	must(io.WriteString(w, text))
	check(w.Close())
	return out.String()
}

type walked struct {
	kind   Kind
	text   map[string]string
	opaque []string
}

func walk(tb testing.TB, file string, limits Limits) walked {
	tb.Helper()
	got := walked{text: map[string]string{}}
	var err error
	got.kind, err = New(limits).Walk(tb.Context(), "f", strings.NewReader(file), int64(len(file)), func(p Part) error {
		if p.Text == nil {
			got.opaque = append(got.opaque, p.Path+": "+string(p.Opaque))
			return nil
		}
		text, err := io.ReadAll(p.Text)
		got.text[p.Path] += string(text)
		return err
	})
	if err != nil {
		tb.Fatal(err)
	}
	return got
}

func TestTextIsPlain(t *testing.T) {
	for _, text := range []string{
		"", "a", "\uFEFFa\r\nb", "caf\xe9", "\x1b[1mbold\x1b[0m", strings.Repeat("é", format.SniffLen),
		"PK is not a zip", "PAR1,PAR2\n", "PARENT\n", "x^2 + 1", "--b\r\nContent-Type: text/plain\r\n\r\na",
	} {
		if got := walk(t, text, Limits{}); got.kind != Plain || got.text["f"] != text || len(got.text) != 1 || got.opaque != nil {
			t.Errorf("%.20q: got %+.60v", text, got)
		}
	}
}

func TestEveryPartIsFound(t *testing.T) {
	bzip2 := exec.Command(testenv.Tool(t, "python3"), "-c", "import bz2, sys; sys.stdout.buffer.write(bz2.compress(b'squeezed'))")
	nested := gzipOf("outer name", tarOf("docs/b.zip", zipOf(nil, "c.txt", "deep text"), "../up", "other"))
	document := `<w:p><w:r><w:t>4111 11</w:t></w:r>` +
		`<w:r><w:rPr><w:b/></w:rPr><w:t xml:space="preserve">11 &amp;&#x31;</w:t></w:r></w:p><w:p><w:t>next</w:t></w:p>`
	for _, c := range []struct{ file, path, want string }{
		{nested, "f!docs/b.zip!c.txt", "deep text"},
		{nested, "f!docs/b.zip", "c.txt\nmember comment"},
		{nested, "f!docs/b.zip", "archive comment"},
		{nested, "f!../up", "../up"},
		{nested, "f!../up", "comment=pax note"},
		{nested, "f!link", "link target"},
		{nested, "f", "outer name"},
		{gzipOf("", "one ") + gzipOf("", "") + gzipOf("second name", "two"), "f", "one twosecond name"},
		{gzipOf("", "a") + "after gzip", "f", "after gzip"},
		{tarOf() + "after tar", "f", "after tar"},
		{tarOf() + tarOf("x", "second tar"), "f!x", "second tar"},
		{zipOf(nil, "a", "b") + "after zip", "f", "after zip"},
		{zipOf(nil, "word/document.xml", document), "f!word/document.xml", "\n4111 1111 &1\n\nnext\n"},
		{zipOf(nil, "xl/sheet1.xml", "<c><v>12</v></c><c><v>34</v></c>"), "f!xl/sheet1.xml", "12\n34\n"},
		{string(must(bzip2.Output())), "f", "squeezed"},
		{"\xFF\xFEh\x00\xe9\x00", "f", "hé"},
		{"\xFE\xFF\x00h\x00\xe9", "f", "hé"},
		{"\xFF\xFEh\x00i\x00appended", "f", "appended"},
		{gzipOf("", "\xFF\xFEh\x00i\x00appended"), "f", "appended"},
		{"n\x00o\x00 \x00m\x00a\x00r\x00k\x00", "f", "no mark"},
	} {
		if got := walk(t, c.file, Limits{}); got.kind != Packed || !strings.Contains(got.text[c.path], c.want) || got.opaque != nil {
			t.Errorf("want %q in %s; got kind %d, %q, opaque %v", c.want, c.path, got.kind, got.text, got.opaque)
		}
	}
}

func TestWhatCannotBeInspectedIsReported(t *testing.T) {
	long := strings.Repeat("a line of text\n", 1000)
	packed, archive := gzipOf("", long), zipOf(nil, "a", long)
	for _, c := range []struct {
		file   string
		limits Limits
		want   string
	}{
		{"\x89PNG\r\n\x1a\n", Limits{}, "f: image"},
		{"\x7fELF\x02\x01\x01\x00\x00", Limits{}, "f: binary"},
		{"%PDF-1.7\n", Limits{}, "f: corrupt"},
		{"\x28\xB5\x2F\xFDzstd", Limits{}, "f: corrupt"},
		{"7z\xBC\xAF\x27\x1C", Limits{}, "f: compression"},
		{tarOf("a.jpg", "\xFF\xD8\xFF\xE0"), Limits{}, "f!a.jpg: image"},
		{zipOf(func(h *zip.FileHeader) { h.Flags |= 1 }, "a", "b"), Limits{}, "f!a: encrypted"},
		{zipOf(func(h *zip.FileHeader) { h.Method = 98 }, "a", "b"), Limits{}, "f!a: compression"},
		{packed[:len(packed)-9], Limits{}, "f: corrupt"},
		{archive[:len(archive)/2], Limits{}, "f: corrupt"},
		{tarOf("a", long)[:3000], Limits{}, "f!a: corrupt"},
		{gzipOf("", gzipOf("", packed)), Limits{Depth: 2}, "f: limit"},
		{packed, Limits{Bytes: 9000, Ratio: -1}, "f: limit"},
		{gzipOf("", tarOf("a", long, "b", long)), Limits{Bytes: 40000, Ratio: -1}, "f!b: limit"},
		{zipOf(nil, "a", "1", "b", "2", "c", "3"), Limits{Members: 2}, "f: limit"},
	} {
		if got := walk(t, c.file, c.limits); got.kind != Packed || len(got.opaque) == 0 || got.opaque[0] != c.want {
			t.Errorf("want %s, got kind %d, %v", c.want, got.kind, got.opaque)
		}
	}
}

func TestStringsInABinaryAreStillGiven(t *testing.T) {
	if file := "\x7fELF\x02\x01\x01\x00 a secret"; walk(t, file, Limits{}).text["f"] != file {
		t.Error("the bytes were not given")
	}
}

func TestABombTakesLittleMemory(t *testing.T) {
	bomb := gzipOf("", strings.Repeat(gzipOf("", strings.Repeat("a", 1<<20)), 500))
	var before, after runtime.MemStats
	var read int64
	var opaque Reason
	runtime.ReadMemStats(&before)
	must(New(Limits{Bytes: 16 << 20}).Walk(t.Context(), "f", strings.NewReader(bomb), int64(len(bomb)), func(p Part) error {
		if opaque += p.Opaque; p.Text != nil {
			read += must(io.Copy(io.Discard, p.Text))
		}
		return nil
	}))
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; opaque != Limit || read < 15<<20 || read > 17<<20 || allocated > 2<<20 {
		t.Errorf("read %d bytes, allocated %d, opaque %q", read, allocated, opaque)
	}
}

func TestErrorsStopTheWalk(t *testing.T) {
	file, stop, calls := tarOf("a", "1", "b", "2"), errors.New("stop"), 0
	u := New(Limits{})
	_, err := u.Walk(t.Context(), "f", strings.NewReader(file), int64(len(file)), func(Part) error { calls++; return stop })
	if !errors.Is(err, stop) || calls != 1 {
		t.Errorf("got %v after %d calls", err, calls)
	}
	_, err = u.Walk(t.Context(), "f", strings.NewReader("short"), 99, func(Part) error { return nil })
	if !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a file shorter than its size: got %v", err)
	}
}

func FuzzWalk(f *testing.F) {
	f.Add(gzipOf("n", tarOf("z", zipOf(nil, "a.xml", "<p>x&amp;</p>"))))
	f.Add(zipOf(nil, "a.xml", "<p>x</p>"))
	f.Add(tarOf("a", "\xFF\xFEa\x00"))
	f.Fuzz(func(t *testing.T, file string) {
		if got := walk(t, file, Limits{Bytes: 1 << 20}); got.kind == Plain && (got.text["f"] != file || got.opaque != nil) {
			t.Errorf("a plain file is not its one part: %+v", got)
		}
	})
}

func TestFilesShareTheLimits(t *testing.T) {
	var got []string
	visit := func(p Part) error {
		if p.Text == nil {
			got = append(got, p.Path+" "+string(p.Opaque))
		} else if text := string(must(io.ReadAll(p.Text))); text != "" {
			got = append(got, p.Path+" "+text)
		}
		return nil
	}
	u := New(Limits{Bytes: 6})
	for i, file := range []string{gzipOf("", "four"), gzipOf("", "more"), "plain", gzipOf("", "late")} {
		check(u.WalkStream(t.Context(), "abcd"[i:i+1], strings.NewReader(file), visit))
	}
	if want := []string{"a four", "b more", "b limit", "c plain", "d late", "d limit"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if err := u.WalkStream(t.Context(), "e", iotest.ErrReader(io.ErrClosedPipe), visit); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("a file that cannot be read gave %v", err)
	}
}
