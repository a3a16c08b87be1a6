package imagestore

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"quoll/cli/internal/store/atomicfile"
)

// kernelVersion covers the record and its three disks.
const kernelVersion = 1

// A Kernel is a guest kernel that the user has added beside the installation's. There is at most one.
type Kernel struct {
	Version int       `json:"version"`
	Release string    `json:"release"`
	Added   time.Time `json:"added"`

	// Pinned says that it was imported, and so is used even if the installation's is newer.
	Pinned bool `json:"pinned"`

	// Image is the digest of the kernel itself.
	Image string `json:"image"`
	// Drivers is the digest of an archive of the modules that it boots with.
	Drivers string `json:"drivers"`
	// Modules is the digest of a disk of the modules that it loads on demand.
	Modules string `json:"modules"`
}

func (s *Store) kernelPath() string { return filepath.Join(s.dir, "kernel.record") }

// Kernel returns the user's kernel, and reports whether there is one.
func (s *Store) Kernel() (Kernel, bool, error) {
	kernel, err := atomicfile.Load[Kernel](s.kernelPath(), kernelVersion)
	if errors.Is(err, os.ErrNotExist) {
		return Kernel{}, false, nil
	}
	return kernel, err == nil, err
}

// SaveKernel replaces the user's kernel with one whose parts Add has stored.
func (b *Batch) SaveKernel(kernel Kernel) error {
	kernel.Version = kernelVersion
	kernel.Added = time.Now().UTC()
	return atomicfile.Save(b.store.files, b.store.kernelPath(), kernel)
}

// RemoveKernel removes the user's kernel and its disks, or fails with os.ErrNotExist.
func (s *Store) RemoveKernel() error { return s.files.Remove(s.kernelPath(), s.TryCollect) }
