package images

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"fmt"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// writeLayout writes an image as the tarball of an OCI layout, and tells setTotal the size of its layers first.
// The library checks each digest, and the job does so again.
func writeLayout(image v1.Image, out io.Writer, setTotal func(int64)) error {
	manifest, err := image.Manifest()
	if err != nil {
		return err
	}
	files, err := metadataFiles(image, manifest)
	if err != nil {
		return err
	}
	archive := tar.NewWriter(out)
	for name, data := range files {
		if err := addFile(archive, name, int64(len(data)), bytes.NewReader(data)); err != nil {
			return err
		}
	}
	var total int64
	for _, layer := range manifest.Layers {
		total += layer.Size
	}
	setTotal(total)
	for i, layer := range manifest.Layers {
		if err := addLayer(archive, image, layer); err != nil {
			return fmt.Errorf("layer %d: %w", i+1, err)
		}
	}
	return archive.Close()
}

// metadataFiles returns the contents of each file in the layout but the layers.
func metadataFiles(image v1.Image, manifest *v1.Manifest) (map[string][]byte, error) {
	rawManifest, err := image.RawManifest()
	if err != nil {
		return nil, err
	}
	rawConfig, err := image.RawConfigFile()
	if err != nil {
		return nil, err
	}
	digest, err := image.Digest()
	if err != nil {
		return nil, err
	}
	index, err := json.Marshal(v1.IndexManifest{Manifests: []v1.Descriptor{{Digest: digest}}})
	if err != nil {
		return nil, err
	}
	return map[string][]byte{
		"oci-layout":                     nil,
		"index.json":                     index,
		blobPath(digest):                 rawManifest,
		blobPath(manifest.Config.Digest): rawConfig,
	}, nil
}

func blobPath(digest v1.Hash) string { return "blobs/" + digest.Algorithm + "/" + digest.Hex }

func addLayer(archive *tar.Writer, image v1.Image, descriptor v1.Descriptor) error {
	layer, err := image.LayerByDigest(descriptor.Digest)
	if err != nil {
		return err
	}
	contents, err := layer.Compressed()
	if err != nil {
		return err
	}
	err = addFile(archive, blobPath(descriptor.Digest), descriptor.Size, contents)
	closeErr := contents.Close()
	if err != nil {
		return err
	}
	return closeErr
}

func addFile(archive *tar.Writer, name string, size int64, contents io.Reader) error {
	if err := archive.WriteHeader(&tar.Header{Name: name, Size: size}); err != nil {
		return err
	}
	_, err := io.Copy(archive, contents)
	return err
}
