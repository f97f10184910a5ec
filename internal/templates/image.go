package templates

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"runtime"
	"slices"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/sluice-run/sluice/internal/templates/internal/rootfs"
)

const (
	layoutMarker  = "oci-layout"
	maxImageJSON  = 16 << 20
	maxIndexDepth = 8
)

// An opener opens a file of a saved image.
type opener func(name string) (io.ReadCloser, error)

func platform() v1.Platform { return v1.Platform{OS: "linux", Architecture: runtime.GOARCH} }

// pullImage logs in as the docker command would.
func pullImage(ctx context.Context, tree *rootfs.Tree, source string) (v1.Config, error) {
	ref, err := name.ParseReference(source)
	if err != nil {
		return v1.Config{}, errors.New("that is not the name of an image")
	}
	image, err := remote.Image(ref, remote.WithContext(ctx),
		remote.WithPlatform(platform()), remote.WithAuthFromKeychain(authn.DefaultKeychain))
	if err != nil {
		return v1.Config{}, err
	}
	config, err := image.ConfigFile()
	if err != nil {
		return v1.Config{}, err
	}
	layers, err := image.Layers()
	if err != nil {
		return v1.Config{}, err
	}
	return applyImage(ctx, tree, config, len(layers), func(i int) (io.ReadCloser, error) { return layers[i].Compressed() })
}

// applyImage lays each layer over the last, checking it against its digest.
func applyImage(
	ctx context.Context, tree *rootfs.Tree, config *v1.ConfigFile, layers int, open func(int) (io.ReadCloser, error),
) (v1.Config, error) {
	if config.OS != "" && config.OS != "linux" {
		return v1.Config{}, fmt.Errorf("the image is for %q, not Linux", config.OS)
	}
	if layers != len(config.RootFS.DiffIDs) {
		return v1.Config{}, fmt.Errorf("the image has %d layers and its configuration lists %d", layers, len(config.RootFS.DiffIDs))
	}
	apply := func(i int) error {
		stored, err := open(i)
		if err != nil {
			return err
		}
		defer stored.Close()
		plain, err := rootfs.Decompress(stored)
		if err != nil {
			return err
		}
		defer plain.Close()
		hash := sha256.New()
		if err := tree.AddLayer(ctx, io.TeeReader(plain, hash)); err != nil {
			return err
		}
		if fmt.Sprintf("sha256:%x", hash.Sum(nil)) != config.RootFS.DiffIDs[i].String() {
			return errDigest
		}
		return nil
	}
	for i := range layers {
		if err := apply(i); err != nil {
			return v1.Config{}, fmt.Errorf("layer %d: %w", i+1, err)
		}
	}
	return config.Config, nil
}

func isSavedImage(tree *rootfs.Tree) bool {
	return (tree.Exists("/"+layoutMarker) || tree.Exists("/manifest.json")) && !tree.Exists("/usr") && !tree.Exists("/bin")
}

// savedImage is an entry of the manifest.json that `docker save` writes.
type savedImage struct {
	Config string
	Layers []string
}

// readSavedImage reads the output of `docker save`, or an OCI layout.
func readSavedImage(ctx context.Context, tree *rootfs.Tree, open opener) (v1.Config, error) {
	var images []savedImage
	err := open.decode("manifest.json", &images)
	if errors.Is(err, fs.ErrNotExist) {
		images, err = layoutImages(open, "index.json", maxIndexDepth, map[v1.Hash]bool{})
	}
	if err != nil {
		return v1.Config{}, err
	}
	images = slices.CompactFunc(images, func(a, b savedImage) bool { return a.Config == b.Config })
	if len(images) != 1 {
		return v1.Config{}, fmt.Errorf("it holds %d images for %s: save exactly one", len(images), platform())
	}
	var config v1.ConfigFile
	if err := open.decode(images[0].Config, &config); err != nil {
		return v1.Config{}, err
	}
	layers := images[0].Layers
	return applyImage(ctx, tree, &config, len(layers), func(i int) (io.ReadCloser, error) { return open(layers[i]) })
}

// layoutImages finds the images for this platform below an index. It stops at
// the second, which is already one too many.
func layoutImages(open opener, file string, depth int, seen map[v1.Hash]bool) ([]savedImage, error) {
	blob := func(d v1.Descriptor) string { return path.Join("blobs", d.Digest.Algorithm, d.Digest.Hex) }
	var index v1.IndexManifest
	if err := open.decode(file, &index); err != nil {
		return nil, err
	}
	var images []savedImage
	for _, d := range index.Manifests {
		if seen[d.Digest] || d.Platform != nil && !d.Platform.Satisfies(platform()) {
			continue
		}
		seen[d.Digest] = true
		switch {
		case d.MediaType.IsIndex():
			if depth == 0 {
				return nil, fmt.Errorf("its indexes are nested over %d deep", maxIndexDepth)
			}
			nested, err := layoutImages(open, blob(d), depth-1, seen)
			if err != nil {
				return nil, err
			}
			images = append(images, nested...)
		case d.MediaType.IsImage():
			var manifest v1.Manifest
			if err := open.decode(blob(d), &manifest); err != nil {
				return nil, err
			}
			image := savedImage{Config: blob(manifest.Config)}
			for _, layer := range manifest.Layers {
				image.Layers = append(image.Layers, blob(layer))
			}
			images = append(images, image)
		}
		if len(images) > 1 {
			break
		}
	}
	return images, nil
}

func (open opener) decode(name string, into any) error {
	file, err := open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := json.NewDecoder(io.LimitReader(file, maxImageJSON)).Decode(into); err != nil {
		return fmt.Errorf("%q: %w", name, err)
	}
	return nil
}
