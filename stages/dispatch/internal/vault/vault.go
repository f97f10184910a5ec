// Package vault keeps saved sandboxes and volumes, which nothing has scanned, compressed and
// encrypted. Each object has a key of its own, which depends on its tenant and
// name, so one cannot be passed off as another.
package vault

import (
	"context"
	"crypto/hkdf"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"
	"github.com/minio/sio"

	"github.com/sluice-run/sluice/internal/store"
)

// ErrUnreadable means that an object has been altered, or was written under another key.
var ErrUnreadable = errors.New("it is damaged, or this worker's sessions.key_file differs from that of the one that saved it")

// Chunks is where the encrypted objects are kept, as in [store.Chunks]. What Read returns is closed, if it can be.
type Chunks interface {
	Write(ctx context.Context, tenant, name string, content io.Reader) (store.Seal, error)
	Read(ctx context.Context, tenant, name string) (io.Reader, error)
}

// A Vault is safe for concurrent use.
type Vault struct {
	Chunks Chunks
	// Secret is what every key is derived from.
	Secret []byte
}

func (v Vault) config(tenant, name string) (sio.Config, error) {
	key, err := hkdf.Key(sha256.New, v.Secret, nil, "sluice image "+tenant+"."+name, 32)
	return sio.Config{MinVersion: sio.Version20, Key: key}, err
}

// Write stores all that content produces, and returns the size stored.
func (v Vault) Write(ctx context.Context, tenant, name string, content func(io.Writer) error) (int64, error) {
	config, err := v.config(tenant, name)
	if err != nil {
		return 0, err
	}
	compressed, w := io.Pipe()
	sealed, err := sio.EncryptReader(compressed, config)
	if err != nil {
		return 0, err
	}
	produced := make(chan error, 1)
	go func() {
		compressor, err := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20))
		if err == nil {
			err = content(compressor)
		}
		if err == nil {
			err = compressor.Close()
		}
		if produced <- err; err != nil {
			// The cause could pass for the end of the stream, and half an image would be sealed.
			err = errors.New("the content could not be produced")
		}
		w.CloseWithError(err)
	}()
	seal, err := v.Chunks.Write(ctx, tenant, name, sealed)
	compressed.Close()
	if cause := <-produced; cause != nil && !errors.Is(cause, io.ErrClosedPipe) {
		return 0, cause
	}
	return seal.Size, err
}

// Read calls use with the content of an object. No byte reaches it before it has been authenticated.
func (v Vault) Read(ctx context.Context, tenant, name string, use func(io.Reader) error) error {
	config, err := v.config(tenant, name)
	if err != nil {
		return err
	}
	sealed, err := v.Chunks.Read(ctx, tenant, name)
	if err != nil {
		return err
	}
	if closer, ok := sealed.(io.Closer); ok {
		defer closer.Close()
	}
	compressed, err := sio.DecryptReader(sealed, config)
	if err != nil {
		return err
	}
	source := &watched{Reader: compressed}
	content, err := zstd.NewReader(source, zstd.WithDecoderConcurrency(1))
	if err != nil {
		return err
	}
	defer content.Close()
	err = use(content)
	switch {
	case errors.As(source.failed, new(sio.Error)):
		return fmt.Errorf("%w: %w", ErrUnreadable, source.failed)
	case source.failed != nil:
		return source.failed
	}
	return err
}

// watched remembers why reading failed, which a sandbox would report as its own fault.
type watched struct {
	io.Reader
	failed error
}

func (w *watched) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if err != nil && err != io.EOF {
		w.failed = err
	}
	return n, err
}
