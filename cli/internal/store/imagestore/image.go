package imagestore

import (
	"crypto/sha256"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"time"

	"quoll/cli/internal/store/atomicfile"
)

// imageVersion covers an image's record and its disk, which is read-only ext4. Version 2 added Config.
const imageVersion = 2

// maxFileName leaves room for the extension within the 255 bytes that a file's name may have.
const maxFileName = 250

// An Image is a name for a disk. Disks never change, so reusing a name does nothing to the VMs that were made from it.
type Image struct {
	Version int    `json:"version"`
	Name    string `json:"name"`
	Disk
	Imported time.Time `json:"imported"`
	Config   Config    `json:"config,omitzero"`

	// Pulled is the registry's name for exactly this image, if it came from one.
	Pulled string `json:"pulled,omitempty"`
}

// A Config is how an image asks to be run. Each field means what it does in Docker.
type Config struct {
	Entrypoint []string `json:"entrypoint,omitempty"`
	Command    []string `json:"command,omitempty"`
	Env        []string `json:"env,omitempty"`
	User       string   `json:"user,omitempty"`
	Workdir    string   `json:"workdir,omitempty"`
	StopSignal string   `json:"stop_signal,omitempty"`

	Shell   []string `json:"shell,omitempty"`
	OnBuild []string `json:"on_build,omitempty"`

	// DevContainer is the label devcontainer.metadata.
	DevContainer string `json:"dev_container,omitempty"`
}

// IsZero reports whether the config asks for nothing.
func (c Config) IsZero() bool {
	lists := slices.Concat(c.Entrypoint, c.Command, c.Env, c.Shell, c.OnBuild)
	return len(lists) == 0 && c.User+c.Workdir+c.StopSignal+c.DevContainer == ""
}

func (s *Store) imagePath(name string) string {
	fileName := url.PathEscape(name)
	if len(fileName) > maxFileName {
		fileName = fmt.Sprintf("%%%x", sha256.Sum256([]byte(fileName)))
	}
	return filepath.Join(s.dir, fileName+".json")
}

// SaveImage gives a name to a disk that Add has stored.
func (b *Batch) SaveImage(image Image) error {
	image.Version = imageVersion
	image.Imported = time.Now().UTC()
	return atomicfile.Save(b.store.files, b.store.imagePath(image.Name), image)
}

// Image returns the image that has exactly that name, or fails with os.ErrNotExist.
func (s *Store) Image(name string) (Image, error) {
	return atomicfile.Load[Image](s.imagePath(name), imageVersion)
}

// Images lists the stored images, by name.
func (s *Store) Images() ([]Image, error) { return atomicfile.LoadAll[Image](s.dir, imageVersion) }

// RemoveImage removes a name, and its disk unless something else uses that.
func (s *Store) RemoveImage(name string) error {
	return s.files.Remove(s.imagePath(name), s.TryCollect)
}
