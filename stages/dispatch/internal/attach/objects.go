package attach

import (
	"context"
	"errors"
	"io"

	"google.golang.org/protobuf/proto"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/volumes"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/volumecache"
	"github.com/sluice-run/sluice/stages/dispatch/internal/vault"
)

// batch reads and writes the volume's objects.
func (v *volume) batch(ctx context.Context, purpose store.Purpose) *vault.Batch {
	m := v.set.manager
	sealed := vault.Vault{Chunks: cachedChunks{v, m.Store.VolumeFiles.For(purpose), m.Cache}, Secret: m.Secret}
	return sealed.Batch(ctx, v.set.owner.Tenant, func() string { return volumes.ObjectName(v.id) })
}

// cachedChunks passes a volume's objects through the worker's cache, encrypted as they are, and counts what the store moves.
type cachedChunks struct {
	volume *volume
	chunks *store.Chunks
	cache  *volumecache.Cache
}

func (c cachedChunks) key(tenant, name string) volumecache.Key {
	return volumecache.Key{Tenant: tenant, Volume: c.volume.mount.Name, Object: name}
}

func (c cachedChunks) keep(tenant, name string) *volumecache.Writer {
	if c.cache == nil {
		return new(volumecache.Writer)
	}
	return c.cache.Write(c.key(tenant, name))
}

func (c cachedChunks) Write(ctx context.Context, tenant, name string, content io.Reader) (store.Seal, error) {
	kept := c.keep(tenant, name)
	seal, err := c.chunks.Write(ctx, tenant, name, io.TeeReader(content, kept))
	kept.Finish(err == nil)
	c.volume.stored.Add(seal.Size)
	return seal, err
}

func (c cachedChunks) Read(ctx context.Context, tenant, name string) (io.Reader, error) {
	if c.cache != nil {
		if file := c.cache.Read(c.key(tenant, name)); file != nil {
			return file, nil
		}
	}
	seal, err := c.chunks.Stat(ctx, tenant, name)
	if err != nil {
		return nil, err
	}
	content, err := c.chunks.Read(ctx, tenant, name)
	if err != nil {
		return nil, err
	}
	return &fetch{content: content, volume: c.volume, kept: c.keep(tenant, name), left: seal.Size}, nil
}

// A fetch is an object on its way from the store.
type fetch struct {
	content io.Reader
	volume  *volume
	kept    *volumecache.Writer
	left    int64
}

func (f *fetch) Read(p []byte) (int, error) {
	n, err := io.TeeReader(f.content, f.kept).Read(p)
	f.left -= int64(n)
	f.volume.fetched.Add(int64(n))
	return n, err
}

func (f *fetch) Close() error {
	f.kept.Finish(f.left == 0)
	return nil
}

// forgetDamaged takes a version out of the cache if it could not be decrypted, in case the fault is the cache's.
func (v *volume) forgetDamaged(cause error) {
	if cache := v.set.manager.Cache; cache != nil && errors.Is(cause, vault.ErrUnreadable) {
		for _, part := range volumes.Parts(v.content) {
			cache.Forget(volumecache.Key{Tenant: v.set.owner.Tenant, Volume: v.mount.Name, Object: part.Name}, 0)
		}
	}
}

func treeOf(content *innerv1.VolumeContent) sandboxes.Tree {
	tree := sandboxes.Tree{Listing: content.GetListing().GetName()}
	for _, layer := range content.GetLayers() {
		tree.Layers = append(tree.Layers, layer.Name)
	}
	return tree
}

func readSecrets(from sandboxes.Objects, content *innerv1.VolumeContent) ([]string, error) {
	if content.GetSecrets() == nil {
		return nil, nil
	}
	secrets := new(innerv1.VolumeSecrets)
	err := from.Read(content.Secrets.Name, func(r io.Reader) error {
		data, err := io.ReadAll(r)
		if err != nil {
			return err
		}
		return proto.Unmarshal(data, secrets)
	})
	return secrets.Values, err
}

func writeSecrets(to sandboxes.Objects, values []string) (name string, err error) {
	data, err := proto.Marshal(&innerv1.VolumeSecrets{Values: values})
	if err != nil {
		return "", err
	}
	name, w := to.Create()
	if _, err := w.Write(data); err != nil {
		return "", err
	}
	return name, w.Close()
}
