package store

import (
	"errors"
	"os"
	"path/filepath"
	"time"
)

// kernelVersion covers the record and its three disks.
const kernelVersion = 1

// A Kernel is the user's own, beside the installation's.
type Kernel struct {
	Version int       `json:"version"`
	Release string    `json:"release"`
	Added   time.Time `json:"added"`

	// Pinned says that it was imported, and so is used even if the installation's is newer.
	Pinned bool `json:"pinned"`

	// The digests of the kernel, of an archive of the modules that it boots with, and of a disk of those that it loads on demand.
	Image   string `json:"image"`
	Drivers string `json:"drivers"`
	Modules string `json:"modules"`
}

func (h *Home) kernelPath() string { return filepath.Join(h.images(), "kernel.record") }

// Kernel reports whether the user has one.
func (h *Home) Kernel() (Kernel, bool, error) {
	k, err := Load[Kernel](h.kernelPath(), kernelVersion)
	if errors.Is(err, os.ErrNotExist) {
		return k, false, nil
	}
	return k, err == nil, err
}

// SaveKernel replaces the user's kernel with one whose parts Add has stored.
func (d *Disks) SaveKernel(k Kernel) error {
	k.Version, k.Added = kernelVersion, time.Now().UTC()
	return Save(d.home, d.home.kernelPath(), k)
}

// RemoveKernel fails with os.ErrNotExist if the user has none.
func (h *Home) RemoveKernel() error { return h.throwAway(h.kernelPath()) }
