package reader

import (
	"bufio"
	"errors"
	"io"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/ulikunitz/xz"
	"github.com/ulikunitz/xz/lzma"

	"github.com/sluice-run/sluice/internal/scan/unpack/internal/format"
	"github.com/sluice-run/sluice/internal/scan/unpack/internal/wire"
)

func decompress(out *output, f format.Format, file io.Reader) error {
	content, err := decompressor(f, bufio.NewReaderSize(file, wire.MaxData))
	if err == nil {
		err = out.file("", content)
	}
	switch {
	case errors.Is(err, zstd.ErrWindowSizeExceeded):
		return format.ReasonLimit
	case errors.Is(err, zstd.ErrUnknownDictionary):
		return format.ReasonCompression
	case err != nil && f == format.XZ && strings.Contains(err.Error(), "filter"): // The library has LZMA2 alone, and no error values.
		return format.ReasonCompression
	}
	return err
}

func decompressor(f format.Format, in io.Reader) (io.Reader, error) {
	switch f {
	case format.XZ:
		return xz.NewReader(in)
	case format.LZMA:
		return lzma.NewReader(in)
	case format.Zstd:
		return zstd.NewReader(in, zstd.WithDecoderConcurrency(1)) // It then has no goroutines to close.
	case format.LZ4:
		return lz4.NewReader(in), nil
	default:
		return nil, format.ReasonCompression
	}
}
