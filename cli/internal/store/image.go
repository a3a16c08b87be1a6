package store

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"time"
)

// imageVersion covers an image's record and its disk, which is read-only ext4.
const imageVersion = 1

// An Image is a name for a disk. Disks are stored by digest and never change, so importing a name
// again does nothing to the VMs that were made from it.
type Image struct {
	Version  int       `json:"version"`
	Name     string    `json:"name"`
	Digest   string    `json:"digest"`
	Bytes    int64     `json:"bytes"`
	Imported time.Time `json:"imported"`
}

func (h *Home) imagePath(name string) string {
	return filepath.Join(h.images(), url.PathEscape(name)+".json")
}

// DiskPath returns where the disk with that digest is.
func (h *Home) DiskPath(digest string) string { return filepath.Join(h.disks(), digest+".img") }

// AddDisk stores the disk that write makes, and returns an Image for it with no name yet.
func (h *Home) AddDisk(write func(*os.File) error) (Image, error) {
	folder, err := h.scratch()
	if err != nil {
		return Image{}, err
	}
	defer discard(folder)
	disk, err := os.OpenFile(filepath.Join(folder.Name(), "disk"), os.O_RDWR|os.O_CREATE, 0o400)
	if err != nil {
		return Image{}, err
	}
	defer disk.Close()
	if err := write(disk); err != nil {
		return Image{}, err
	}
	hash := sha256.New()
	size, err := io.Copy(hash, io.NewSectionReader(disk, 0, 1<<62))
	if err != nil {
		return Image{}, err
	}
	image := Image{Version: imageVersion, Digest: "sha256-" + hex.EncodeToString(hash.Sum(nil)), Bytes: size, Imported: time.Now().UTC()}
	return image, commit(disk, h.DiskPath(image.Digest))
}

// SaveImage names a disk that AddDisk stored.
func (h *Home) SaveImage(image Image) error { return save(h, h.imagePath(image.Name), image) }

// Image finds an image by name.
func (h *Home) Image(name string) (Image, error) {
	image, err := load[Image](h.imagePath(name), imageVersion)
	if errors.Is(err, os.ErrNotExist) {
		err = fmt.Errorf("there is no image named %s, and this release does not pull from registries\n"+
			"hint: import a root file system with `quoll image import FILE.tar %[1]s`; `quoll image ls` lists those you have", name)
	}
	return image, err
}

// Images lists the imported images, by name.
func (h *Home) Images() ([]Image, error) { return loadAll[Image](h.images(), imageVersion) }

func loadAll[T any](folder string, version int) ([]T, error) {
	entries, err := os.ReadDir(folder)
	values, errs := []T{}, []error{err}
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".json" {
			value, err := load[T](filepath.Join(folder, entry.Name()), version)
			if errs = append(errs, err); err == nil {
				values = append(values, value)
			}
		}
	}
	return values, errors.Join(errs...)
}
