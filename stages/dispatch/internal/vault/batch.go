package vault

import (
	"context"
	"errors"
	"fmt"
	"io"
)

// ErrStorage marks a fault of the store, whose text holds nothing that a sandbox chose.
var ErrStorage = errors.New("storing a session failed")

// A Batch reads and writes the objects of one save or restore, for one tenant. It is not safe for concurrent use.
type Batch struct {
	vault   Vault
	ctx     context.Context
	tenant  string
	newName func() string
	objects []*object
}

// An object is stored as it is written, from its first byte on.
type object struct {
	batch *Batch
	name  string
	pipe  *io.PipeWriter
	// size and err are set when done is closed.
	done chan struct{}
	size int64
	err  error
}

// Batch returns a batch that names new objects with newName. Call [Batch.Finish] after any Create.
func (v Vault) Batch(ctx context.Context, tenant string, newName func() string) *Batch {
	return &Batch{vault: v, ctx: ctx, tenant: tenant, newName: newName}
}

// Create names a new object, which is complete once Close has succeeded.
func (b *Batch) Create() (string, io.WriteCloser) {
	o := &object{batch: b, name: b.newName()}
	b.objects = append(b.objects, o)
	return o.name, o
}

// Read is [Vault.Read].
func (b *Batch) Read(name string, use func(io.Reader) error) error {
	return b.vault.Read(b.ctx, b.tenant, name, use)
}

// Finish abandons the objects that were not closed. It returns the stored size of each one that was written to.
func (b *Batch) Finish() map[string]int64 {
	sizes := map[string]int64{}
	for _, o := range b.objects {
		if o.pipe != nil {
			o.pipe.CloseWithError(errors.New("the object was abandoned")) // This does nothing after Close.
			<-o.done
			sizes[o.name] = o.size
		}
	}
	return sizes
}

func (o *object) start() {
	if o.pipe != nil {
		return
	}
	content, pipe := io.Pipe()
	o.pipe, o.done = pipe, make(chan struct{})
	b := o.batch
	go func() {
		defer close(o.done)
		defer context.AfterFunc(b.ctx, func() { content.CloseWithError(context.Cause(b.ctx)) })()
		o.size, o.err = b.vault.Write(b.ctx, b.tenant, o.name, func(w io.Writer) error {
			_, err := io.Copy(w, content)
			return err
		})
		if o.err != nil {
			o.err = fmt.Errorf("%w: %w", ErrStorage, o.err)
		}
		content.CloseWithError(o.err)
	}()
}

func (o *object) Write(p []byte) (int, error) {
	o.start()
	return o.pipe.Write(p)
}

func (o *object) Close() error {
	o.start()
	o.pipe.Close()
	<-o.done
	return o.err
}
