package remote

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"slices"
	"testing"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

func FuzzExportedNamesStayInTheLayer(f *testing.F) {
	entry := func(name string, mode uint32, size int64) []byte {
		return wire.Encode(wire.KindEntry, wire.Entry{Name: []byte(name), Mode: mode, Size: size, Opaque: true})
	}
	end := wire.Append(nil, wire.KindEnd, nil)
	f.Add(slices.Concat(entry("a", typeFolder, 0), entry("b", typeFile, 1), wire.Append(nil, wire.KindData, []byte("x")), end, end))
	f.Add(slices.Concat(end, end, entry("gone", typeRemoval, 0), entry("..", typeFolder, 0), entry("b", typeFile, 0)))
	f.Add(entry("/etc/passwd", typeFile, -1))
	f.Fuzz(func(t *testing.T, stream []byte) {
		var layer bytes.Buffer
		w := &layerWriter{to: tar.NewWriter(&layer), folder: "."}
		records := wire.Reader{From: bytes.NewReader(stream), Limit: wire.MaxReply}
		for {
			kind, payload, err := records.Next()
			if err != nil || w.record(kind, payload) != nil {
				break
			}
		}
		for archive := tar.NewReader(&layer); ; {
			header, err := archive.Next()
			if err != nil {
				return
			}
			if name := string(bytes.ToValidUTF8([]byte(header.Name), []byte("?"))); !fs.ValidPath(name) {
				t.Fatalf("the layer has %q", header.Name)
			}
		}
	})
}
