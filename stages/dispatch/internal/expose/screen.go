package expose

import (
	"compress/gzip"
	"compress/zlib"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/klauspost/compress/zstd"

	"github.com/sluice-run/sluice/internal/access"
	"github.com/sluice-run/sluice/internal/preview"
	"github.com/sluice-run/sluice/internal/scan"
	"github.com/sluice-run/sluice/internal/spool"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// destination is what sluice.release is told of all that leaves through a preview.
const destination = "preview"

// screen returns content as it is, or masked if it is plain text, or not at all.
func (x *exchange) screen(ctx context.Context, content io.Reader) (*spool.Spool, error) {
	whole, err := spool.New(content)
	if err != nil || whole.Size() == 0 {
		return whole, err
	}
	verdict, err := x.dlp.Inspect(ctx, destination, destination, whole)
	if err == nil && len(verdict.Objections()) == 0 {
		return whole, nil
	}
	defer whole.Close()
	if err != nil {
		return nil, err
	}
	if !verdict.Plain || slices.ContainsFunc(verdict.Found, func(d *sluicev1.Detection) bool { return d.Action == string(scan.Block) }) {
		return nil, withheld(verdict)
	}
	masked, w := io.Pipe()
	defer masked.Close()
	go func() { w.CloseWithError(x.dlp.Mask(ctx, destination, destination, w, whole.Reader())) }()
	return spool.New(masked)
}

// outward returns a response's headers as the viewer gets them: masked, and
// without those that describe bytes which may have changed.
func (x *exchange) outward(ctx context.Context, header http.Header) (http.Header, error) {
	access.DropHopByHop(header)
	for _, name := range []string{
		"Accept-Ranges", "Content-Digest", "Content-Encoding", "Content-Length", "Content-Md5", "Content-Range", "Digest",
		"Etag", "Repr-Digest",
	} {
		header.Del(name)
	}
	for _, host := range []string{"localhost", "127.0.0.1", "0.0.0.0"} {
		preview.Reorigin(header, "http://"+host+":"+strconv.Itoa(x.Port), preview.Self, "Location")
	}
	var raw, released strings.Builder
	for _, name := range slices.Sorted(maps.Keys(header)) {
		for _, value := range header[name] {
			fmt.Fprintf(&raw, "%s: %s\n", name, value)
		}
	}
	if err := x.dlp.Copy(ctx, destination, &released, strings.NewReader(raw.String())); err != nil {
		return nil, err
	}
	// Only released text is read back, and a line whose name was masked is no header.
	safe := http.Header{}
	for line := range strings.Lines(released.String()) {
		if name, value, ok := strings.Cut(strings.TrimSuffix(line, "\n"), ": "); ok && header[name] != nil {
			safe[name] = append(safe[name], value)
		}
	}
	return safe, nil
}

// decoded returns a body as a browser would read it. The program was asked not to pack it, but may have.
func decoded(response *http.Response) (io.ReadCloser, error) {
	encoding := strings.ToLower(strings.Join(response.Header.Values("Content-Encoding"), ","))
	switch {
	case encoding == "" || encoding == "identity" || response.Body == http.NoBody:
		return response.Body, nil
	case encoding == "gzip" || encoding == "x-gzip":
		return gzip.NewReader(response.Body)
	case encoding == "deflate":
		return zlib.NewReader(response.Body)
	case encoding == "zstd":
		decoder, err := zstd.NewReader(response.Body, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(8<<20))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	}
	return nil, httpError{
		http.StatusBadGateway,
		"the response cannot be scanned: its Content-Encoding must be identity, gzip, deflate or zstd",
	}
}

// bounded fails where io.LimitReader would end, so that a cut body is not taken for a whole one.
type bounded struct {
	io.Reader
	room int64
}

func (b *bounded) Read(data []byte) (int, error) {
	n, err := b.Reader.Read(data)
	b.room -= int64(n)
	if b.room < 0 {
		return 0, httpError{http.StatusBadGateway, fmt.Sprintf("a response may be at most %d MiB", maxBody>>20)}
	}
	return n, err
}
