package main

import (
	"archive/tar"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	_ "crypto/sha512" // A digest may be one.

	"github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"quoll/internal/ipc/jobwire"
	"quoll/schemas/fsdjob"
)

const (
	maxLayers = 256

	// maxDocument bounds an index, a manifest or a config, and maxDocuments how many are read.
	maxDocument  = 4 << 20
	maxDocuments = 1024
)

// An imageDocument is an image's config, with the fields that Docker has added to OCI's.
type imageDocument struct {
	oci.Platform
	RootFS oci.RootFS
	Config struct {
		oci.ImageConfig
		Shell, OnBuild []string
	}
}

// A layout is the files of an OCI layout, or of what `docker save` writes.
type layout struct {
	spool   *spool
	files   *node
	request fsdjob.ImageRequest
}

// A candidate is one image in a layout, in the form of Docker's manifest.json. It names its config and its layers by
// their paths.
type candidate struct {
	Config   string
	RepoTags []string
	Layers   []string
}

func (l layout) has(name string) bool { return l.files.walk(name, followSymlinks) != nil }

// open returns a file's contents. If the file is named for its digest, it checks that first.
func (l layout) open(name string) (io.Reader, error) {
	file := l.files.walk(name, followSymlinks)
	if file == nil || file.Typeflag != tar.TypeReg {
		return nil, fmt.Errorf("it lacks %s", name)
	}
	if text, isBlob := strings.CutPrefix(name, "blobs/"); isBlob {
		want := digest.Digest(strings.Replace(text, "/", ":", 1))
		if err := want.Validate(); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		got, err := want.Algorithm().FromReader(l.spool.open(file.entry))
		if err != nil {
			return nil, err
		}
		if got != want {
			return nil, fmt.Errorf("%s does not match its digest", name)
		}
	}
	return l.spool.open(file.entry), nil
}

func decode[T any](l layout, name string) (T, error) {
	var value T
	text, err := l.open(name)
	if err != nil {
		return value, err
	}
	if err := json.NewDecoder(io.LimitReader(text, maxDocument)).Decode(&value); err != nil {
		return value, fmt.Errorf("%s is damaged: %w", name, err)
	}
	return value, nil
}

func blobPath(d oci.Descriptor) string {
	return "blobs/" + strings.Replace(string(d.Digest), ":", "/", 1)
}

// candidates lists the images. It skips those that an index names and the layout lacks, as it often does the images
// of other platforms.
func (l layout) candidates() ([]candidate, error) {
	if l.files.children["oci-layout"] == nil {
		return decode[[]candidate](l, "manifest.json")
	}
	// A document is an index or a manifest.
	type document struct {
		Manifests, Layers []oci.Descriptor
		Config            oci.Descriptor
	}
	type reference struct {
		path string
		tags []string
	}
	var found []candidate
	queue := []reference{{path: "index.json"}}
	for i := 0; i < len(queue); i++ {
		current := queue[i]
		d, err := decode[document](l, current.path)
		if err != nil {
			return nil, err
		}
		for _, m := range d.Manifests {
			if l.has(blobPath(m)) && len(queue) < maxDocuments {
				tags := []string{m.Annotations[oci.AnnotationRefName], m.Annotations["io.containerd.image.name"]}
				queue = append(queue, reference{path: blobPath(m), tags: slices.Concat(current.tags, tags)})
			}
		}
		if d.Config.Digest == "" || !l.has(blobPath(d.Config)) {
			continue
		}
		c := candidate{Config: blobPath(d.Config), RepoTags: current.tags}
		for _, layer := range d.Layers {
			c.Layers = append(c.Layers, blobPath(layer))
		}
		found = append(found, c)
	}
	return found, nil
}

// runnable returns the images for the guest's platform, and their configs by path. It fails if there is none.
func (l layout) runnable() ([]candidate, map[string]imageDocument, error) {
	all, err := l.candidates()
	if err != nil {
		return nil, nil, err
	}
	if len(all) > maxDocuments {
		return nil, nil, fmt.Errorf("it holds more than %d images", maxDocuments)
	}
	var found []candidate
	configs := map[string]imageDocument{}
	var platformErr error
	for _, c := range all {
		config, err := decode[imageDocument](l, c.Config)
		if err != nil {
			return nil, nil, err
		}
		err = jobwire.CheckPlatform(config.OS, config.Architecture, l.request.Architecture)
		isAttestation := config.OS == "unknown"
		if err == nil {
			found = append(found, c)
			configs[c.Config] = config
		} else if platformErr == nil || !isAttestation {
			platformErr = err
		}
	}
	switch {
	case len(found) > 0:
		return found, configs, nil
	case platformErr != nil:
		return nil, nil, platformErr
	default:
		return nil, nil, errors.New("it holds no whole image")
	}
}

// choose finds the one image for the guest's platform. If there are several, the requested name decides.
func (l layout) choose() (candidate, imageDocument, error) {
	images, configs, err := l.runnable()
	if err != nil {
		return candidate{}, imageDocument{}, err
	}
	var tags []string
	for _, c := range images {
		if len(configs) == 1 || slices.ContainsFunc(c.RepoTags, l.isRequested) {
			return c, configs[c.Config], nil
		}
		for _, tag := range c.RepoTags {
			tags = append(tags, strings.Fields(tag)...) // A tag may be empty.
		}
	}
	err = fmt.Errorf("it holds several images; import it under the name of one: %s", strings.Join(tags, ", "))
	return candidate{}, imageDocument{}, err
}

func (l layout) isRequested(tag string) bool {
	name := "/" + l.request.Name
	return strings.HasSuffix("/"+tag, name) || strings.HasSuffix("/"+tag, name+":latest")
}

// flatten lays the chosen image's layers over each other.
func (l layout) flatten() (*node, fsdjob.ImageConfig, error) {
	chosen, image, err := l.choose()
	if err != nil {
		return nil, fsdjob.ImageConfig{}, err
	}
	digests := image.RootFS.DiffIDs
	if len(chosen.Layers) > maxLayers || len(chosen.Layers) != len(digests) {
		const format = "it has %d layers and its config lists %d; they must agree, and be at most %d"
		return nil, fsdjob.ImageConfig{}, fmt.Errorf(format, len(chosen.Layers), len(digests), maxLayers)
	}
	root := newDir()
	l.spool.renewLimits()
	for i, name := range chosen.Layers {
		if err := l.applyLayer(root, name, digests[i]); err != nil {
			return nil, fsdjob.ImageConfig{}, fmt.Errorf("layer %d: %w", i+1, err)
		}
	}
	config := fsdjob.ImageConfig{
		Entrypoint: image.Config.Entrypoint,
		Command:    image.Config.Cmd,
		Env:        image.Config.Env,
		User:       image.Config.User,
		Workdir:    image.Config.WorkingDir,
		StopSignal: image.Config.StopSignal,

		Shell:        image.Config.Shell,
		OnBuild:      image.Config.OnBuild,
		DevContainer: image.Config.Labels["devcontainer.metadata"],
	}
	return root, config, nil
}

func (l layout) applyLayer(root *node, name string, want digest.Digest) error {
	layer, err := l.open(name)
	if err != nil {
		return err
	}
	entries, got, err := l.spool.read(layer)
	if err != nil {
		return err
	}
	if got != string(want) {
		return errors.New("unpacked, it does not match the digest in the image's config")
	}
	return root.addLayer(entries)
}
