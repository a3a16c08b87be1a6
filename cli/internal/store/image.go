package store

import (
	"crypto/sha256"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"time"
)

// A version covers an image's record and its disk, which is read-only ext4. One that has a config has the second.
const firstImageVersion, imageVersion = 1, 2

// An Image is a name for a disk. Disks never change, so using a name again does nothing to the VMs that were made from it.
type Image struct {
	Version int    `json:"version"`
	Name    string `json:"name"`
	Disk
	Imported time.Time   `json:"imported"`
	Config   ImageConfig `json:"config,omitzero"`

	// Pulled is the registry's name for exactly this image, if it came from one.
	Pulled string `json:"pulled,omitempty"`
}

// An ImageConfig is how an image asks to be run. Each field means what it does in Docker.
type ImageConfig struct {
	Entrypoint []string `json:"entrypoint,omitempty"`
	Command    []string `json:"command,omitempty"`
	Env        []string `json:"env,omitempty"`
	User       string   `json:"user,omitempty"`
	Workdir    string   `json:"workdir,omitempty"`
}

// IsZero reports whether it asks for nothing.
func (c ImageConfig) IsZero() bool {
	return len(slices.Concat(c.Entrypoint, c.Command, c.Env)) == 0 && c.User+c.Workdir == ""
}

func (h *Home) imagePath(name string) string {
	const longestName = 250
	if name = url.PathEscape(name); len(name) > longestName {
		name = fmt.Sprintf("%%%x", sha256.Sum256([]byte(name)))
	}
	return filepath.Join(h.images(), name+".json")
}

// SaveImage names a disk that Add stored.
func (d *Disks) SaveImage(image Image) error {
	if image.Version, image.Imported = firstImageVersion, time.Now().UTC(); !image.Config.IsZero() {
		image.Version = imageVersion
	}
	return Save(d.home, d.home.imagePath(image.Name), image)
}

// Image fails with os.ErrNotExist if none has exactly that name.
func (h *Home) Image(name string) (Image, error) { return Load[Image](h.imagePath(name), imageVersion) }

// Images lists the stored images, by name.
func (h *Home) Images() ([]Image, error) { return loadAll[Image](h.images(), imageVersion) }

// RemoveImage removes a name, and its disk unless something else uses that.
func (h *Home) RemoveImage(name string) error { return h.throwAway(h.imagePath(name)) }
