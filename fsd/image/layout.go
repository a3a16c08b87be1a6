package main

import (
	"archive/tar"
	"cmp"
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
	"quoll/schemas/job"
)

const (
	maxLayers = 256

	// maxDocument bounds an index, a manifest or a config, and maxDocuments how many are read.
	maxDocument, maxDocuments = 4 << 20, 1024
)

// A layout is the files of an OCI layout, or of what `docker save` writes.
type layout struct {
	spool *spool
	files *node
	job.ImageRequest
}

// A candidate is one image in it. Its config and layers are named by their paths.
type candidate struct {
	Config   string
	RepoTags []string
	Layers   []string
}

// open checks the digest of a file whose name is one.
func (l layout) open(name string) (io.Reader, error) {
	file := l.files.walk(name, linked)
	if file == nil || file.Typeflag != tar.TypeReg {
		return nil, fmt.Errorf("it lacks %s", name)
	}
	if text, isBlob := strings.CutPrefix(name, "blobs/"); isBlob {
		want := digest.Digest(strings.Replace(text, "/", ":", 1))
		if err := want.Validate(); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		} else if got, err := want.Algorithm().FromReader(l.spool.open(file.entry)); got != want {
			return nil, cmp.Or(err, fmt.Errorf("%s does not match its digest", name))
		}
	}
	return l.spool.open(file.entry), nil
}

func decode[T any](l layout, name string) (value T, _ error) {
	text, err := l.open(name)
	if err != nil {
		return value, err
	}
	if err := json.NewDecoder(io.LimitReader(text, maxDocument)).Decode(&value); err != nil {
		return value, fmt.Errorf("%s is damaged: %w", name, err)
	}
	return value, nil
}

func blob(d oci.Descriptor) string { return "blobs/" + strings.Replace(string(d.Digest), ":", "/", 1) }

// candidates passes over what an index lists and the layout lacks, as it does other platforms' images.
func (l layout) candidates() (found []candidate, _ error) {
	if l.files.children["oci-layout"] == nil {
		return decode[[]candidate](l, "manifest.json")
	}
	type document struct {
		Manifests, Layers []oci.Descriptor
		Config            oci.Descriptor
	}
	queue := []candidate{{Config: "index.json"}}
	for i := 0; i < len(queue); i++ {
		d, err := decode[document](l, queue[i].Config)
		if err != nil {
			return nil, err
		}
		for _, m := range d.Manifests {
			if l.files.walk(blob(m), linked) != nil && len(queue) < maxDocuments {
				names := []string{m.Annotations[oci.AnnotationRefName], m.Annotations["io.containerd.image.name"]}
				queue = append(queue, candidate{Config: blob(m), RepoTags: slices.Concat(queue[i].RepoTags, names)})
			}
		}
		c := candidate{Config: blob(d.Config), RepoTags: queue[i].RepoTags}
		for _, layer := range d.Layers {
			c.Layers = append(c.Layers, blob(layer))
		}
		if d.Config.Digest != "" && l.files.walk(c.Config, linked) != nil {
			found = append(found, c)
		}
	}
	return found, nil
}

// choose finds the one image for the guest's platform. If there are several, the name decides.
func (l layout) choose() (candidate, oci.Image, error) {
	all, err := l.candidates()
	if err == nil && len(all) > maxDocuments {
		err = fmt.Errorf("it holds more than %d images", maxDocuments)
	}
	configs, fitting := map[string]oci.Image{}, []candidate{}
	var unfit error
	for i := 0; i < len(all) && err == nil; i++ {
		var config oci.Image
		config, err = decode[oci.Image](l, all[i].Config)
		if wrong := jobwire.CheckPlatform(config.OS, config.Architecture, l.Architecture); wrong == nil {
			configs[all[i].Config], fitting = config, append(fitting, all[i])
		} else if unfit == nil || config.OS != "unknown" { // That is an attestation.
			unfit = wrong
		}
	}
	if err != nil || len(fitting) == 0 {
		return candidate{}, oci.Image{}, cmp.Or(err, unfit, errors.New("it holds no whole image"))
	}
	var names []string
	for _, c := range fitting {
		if len(configs) == 1 || slices.ContainsFunc(c.RepoTags, l.isAskedFor) {
			return c, configs[c.Config], nil
		}
		names = append(names, c.RepoTags...)
	}
	return candidate{}, oci.Image{}, fmt.Errorf("it holds several images; import it under the name of one: %s", strings.Join(strings.Fields(strings.Join(names, " ")), ", "))
}

func (l layout) isAskedFor(tag string) bool {
	return slices.ContainsFunc([]string{l.Name, l.Name + ":latest"}, func(name string) bool { return strings.HasSuffix("/"+tag, "/"+name) })
}

// flatten lays the chosen image's layers over each other.
func (l layout) flatten() (*node, job.ImageConfig, error) {
	chosen, image, err := l.choose()
	if count := len(chosen.Layers); err == nil && (count > maxLayers || count != len(image.RootFS.DiffIDs)) {
		err = fmt.Errorf("it has %d layers and its config lists %d; they must agree, and be at most %d", count, len(image.RootFS.DiffIDs), maxLayers)
	}
	if err != nil {
		return nil, job.ImageConfig{}, err
	}
	root := newFolder()
	l.spool.renewLimits()
	for i, name := range chosen.Layers {
		if err := l.apply(root, name, image.RootFS.DiffIDs[i]); err != nil {
			return nil, job.ImageConfig{}, fmt.Errorf("layer %d: %w", i+1, err)
		}
	}
	c := image.Config
	return root, job.ImageConfig{Entrypoint: c.Entrypoint, Command: c.Cmd, Env: c.Env, User: c.User, Workdir: c.WorkingDir}, nil
}

func (l layout) apply(root *node, name string, want digest.Digest) error {
	layer, err := l.open(name)
	if err != nil {
		return err
	}
	entries, got, err := l.spool.read(layer)
	if err != nil {
		return err
	} else if got != string(want) {
		return errors.New("unpacked, it does not match the digest in the image's config")
	}
	return root.addLayer(entries)
}
