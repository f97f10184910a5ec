package flows_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/internal/testutil/servertest"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

func dataFiles(t *testing.T, s *servertest.Server) {
	request := python(emit + `import gzip, io, lzma, os, sqlite3, zipfile
os.mkdir("out")
os.chdir("out")
card = 4539578763 * 10**6 + 621486
for name, value in ("cards.db", card), ("clean.db", 42):
    with sqlite3.connect(name) as db:
        db.execute("CREATE TABLE t AS SELECT ? AS n", [value])
    open(name + ".xz", "wb").write(lzma.compress(open(name, "rb").read()))
nested = token.encode()
for _ in range(9):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("inner", nested)
    nested = out.getvalue()
open("nine.zip", "wb").write(nested)
open("cut.gz", "wb").write(gzip.compress(b"text")[:-4])
open("sealed", "wb").write(b"Salted__" + bytes(32))
open("a.7z", "wb").write(b"7z\xbc\xaf\x27\x1c" + bytes(32))
open("chart.png", "wb").write(b"\x89PNG\r\n\x1a\n" + bytes(20))
with zipfile.ZipFile("mixed.zip", "w") as archive:
    archive.write("chart.png")
    archive.write("sealed")`)
	request.Artifacts = []string{"out/*"}
	o := run(t, s, request, "succeeded")
	all := byPath(o)
	for name, why := range map[string]string{
		"cards.db": "class card", "cards.db.xz": "class card", "nine.zip": "opaque-limit", "cut.gz": "opaque-corrupt",
		"sealed": "opaque-encrypted", "mixed.zip": "opaque-encrypted", "a.7z": "opaque-compression",
	} {
		if got := all["out/"+name]; !strings.Contains(got.GetWithheld(), why) {
			t.Errorf("%s should be withheld for %q: %v", name, why, got)
		}
	}
	for name, uninspected := range map[string]bool{"clean.db": false, "clean.db.xz": false, "chart.png": true} {
		if got := all["out/"+name]; len(got.GetBase64()) == 0 || got.Uninspected != uninspected {
			t.Errorf("%s: %v", name, got)
		}
	}
	if len(o.Warnings) != 1 || o.Warnings[0].Rule != "uninspected" || !strings.HasSuffix(o.Warnings[0].Message, ": out/chart.png (image)") {
		t.Errorf("warnings: %v", o.Warnings)
	}
	if !slices.ContainsFunc(o.Redactions, func(d *sluicev1.Detection) bool { return d.Place == "out/cut.gz" && d.Reason == "corrupt" }) {
		t.Errorf("redactions: %v", o.Redactions)
	}
}

func (out *outside) unopenedFiles(t *testing.T, s *servertest.Server) {
	request := out.inRepository(bash(`echo text | gzip > /tmp/whole.gz; head -c -4 /tmp/whole.gz > cut.gz
for body in /tmp/whole.gz cut.gz; do curl -sS -o /dev/null -w '%{http_code}\n' --data-binary @$body `+out.api.URL+`; done
git add --all && git commit -qm 'Add data' && git push`), "sluice/unopened")
	request.Network = []string{out.api.Listener.Addr().String()}
	o := run(t, s, request, "failed")
	o.wantOutput("200\n403\n")
	if !strings.Contains(o.Stderr, "(opaque-corrupt) in cut.gz") || out.git.Ref("acme/app", "refs/heads/sluice/unopened") != "" {
		t.Errorf("git said: %s", o.Stderr)
	}
}

func TestTheCommandSaysWhatBecameOfFiles(t *testing.T) {
	t.Parallel()
	const page = "%%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n" +
		"3 0 obj<</Type/Page/Parent 2 0 R/Contents 4 0 R/Resources<</Font<</F<</Subtype/Type1/BaseFont/Courier>>>>>>>>endobj\n" +
		"4 0 obj<<>>stream\nBT /F 9 Tf (%s) Tj (63621486) Tj ET\nendstream endobj\ntrailer<</Root 1 0 R>>"
	code := fmt.Sprintf(`open("card.pdf", "w").write(%q)
open("clean.pdf", "w").write(%q)
open("program", "wb").write(b"\x7fELF" + bytes(60))`, fmt.Sprintf(page, "45395787"), fmt.Sprintf(page, "Order "))
	cmd := command(t, "run", "-c", code, "--artifact", "*.pdf", "--artifact", "program", "--out", "saved")
	var said strings.Builder
	cmd.Stderr = &said
	must(t, cmd.Run())
	for _, want := range []string{"card.pdf was withheld: it holds data of class card", "not inspected", "program (binary)"} {
		if !strings.Contains(said.String(), want) {
			t.Errorf("want %q in: %s", want, &said)
		}
	}
	for name, saved := range map[string]bool{"card.pdf": false, "clean.pdf": true, "program": true} {
		if _, err := os.Stat(filepath.Join(cmd.Dir, "saved", name)); (err == nil) != saved {
			t.Errorf("%s: %v", name, err)
		}
	}
}
