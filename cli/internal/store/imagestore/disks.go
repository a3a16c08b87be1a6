// Package imagestore keeps images and the user's own kernel. Both are records that name read-only disks, which are
// stored by their digests and removed once no record names them.
//
// A disk's content may come from anyone. The package hashes it, and never interprets it.
package imagestore

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
	"time"

	"quoll/cli/internal/store/atomicfile"
	"quoll/cli/internal/store/flock"
)

const diskExtension = ".img"

// A Store is a directory of images' records, with their disks in a directory below.
type Store struct {
	dir       string
	files     atomicfile.Writer
	usedByVMs func() (map[string][]string, error)
}

// Open makes the store's directories if they are missing. usedByVMs returns, by digest, the VMs that need a disk.
func Open(dir string, files atomicfile.Writer, usedByVMs func() (map[string][]string, error)) (*Store, error) {
	s := &Store{dir: dir, files: files, usedByVMs: usedByVMs}
	return s, os.MkdirAll(s.disksDir(), 0o700)
}

func (s *Store) disksDir() string { return filepath.Join(s.dir, "disks") }

// A Disk is a read-only file that is stored by its digest, for as long as some record names it.
type Disk struct {
	Digest string `json:"digest"`
	Bytes  int64  `json:"bytes"`
}

// DiskPath returns where the disk with that digest is.
func (s *Store) DiskPath(digest string) string {
	return filepath.Join(s.disksDir(), digest+diskExtension)
}

// A Batch lets a command add or use disks, and keeps any from being removed before the command has written the record
// that names them.
type Batch struct {
	store *Store

	// lock and scratch are nil until they are first needed.
	lock    *os.File
	scratch *atomicfile.Scratch
}

// NewBatch begins a Batch, which must be closed.
func (s *Store) NewBatch() *Batch { return &Batch{store: s} }

// Hold keeps every disk from being removed, from now until the batch is closed.
func (b *Batch) Hold() error {
	if b.lock != nil {
		return nil
	}
	var err error
	b.lock, err = flock.Dir(b.store.disksDir(), flock.Shared, time.Minute)
	return err
}

// Close removes the disks that the batch has added in vain, or whose records it has replaced.
func (b *Batch) Close() {
	if b.lock != nil {
		_ = b.lock.Close()
	}
	if b.scratch != nil {
		b.store.TryCollect()
		b.scratch.Discard()
	}
}

// Scratch returns a private directory for work, which is removed when the batch is closed.
func (b *Batch) Scratch() (string, error) {
	if b.scratch == nil {
		scratch, err := b.store.files.NewScratch()
		if err != nil {
			return "", err
		}
		b.scratch = scratch
	}
	return b.scratch.Path(), nil
}

// Add stores the disk that write makes.
func (b *Batch) Add(write func(*os.File) error) (Disk, error) {
	dir, err := b.Scratch()
	if err != nil {
		return Disk{}, err
	}
	file, err := os.CreateTemp(dir, "disk")
	if err != nil {
		return Disk{}, err
	}
	defer file.Close()
	if err := write(file); err != nil {
		return Disk{}, err
	}
	hash := sha256.New()
	size, err := io.Copy(hash, io.NewSectionReader(file, 0, math.MaxInt64))
	if err != nil {
		return Disk{}, err
	}
	// Under root the hypervisor runs as nobody, and must read the file. Its directory keeps it private.
	if err := file.Chmod(0o444); err != nil {
		return Disk{}, err
	}
	if err := b.Hold(); err != nil {
		return Disk{}, err
	}

	disk := Disk{Digest: "sha256-" + hex.EncodeToString(hash.Sum(nil)), Bytes: size}
	path := b.store.DiskPath(disk.Digest)
	if _, err := os.Stat(path); err == nil {
		return disk, nil // The same disk is stored already, and running VMs share the host's cache of that one.
	}
	return disk, atomicfile.CommitFile(file, path)
}

// TryCollect is Collect for callers that can leave a failure to `quoll image prune`.
func (s *Store) TryCollect() { _ = s.Collect() }

// Collect removes the disks that no record names. It removes none if a record cannot be read, since that may name any.
func (s *Store) Collect() error {
	dir, err := flock.Dir(s.disksDir(), flock.Exclusive, 2*time.Second)
	if err != nil {
		return err
	}
	defer dir.Close()
	needed, err := s.neededDigests()
	if err != nil {
		return err
	}
	names, err := dir.Readdirnames(0)
	if err != nil {
		return err
	}
	var errs []error
	for _, name := range names {
		digest, isDisk := strings.CutSuffix(name, diskExtension)
		if isDisk && !needed[digest] {
			errs = append(errs, os.Remove(s.DiskPath(digest)))
		}
	}
	return errors.Join(errs...)
}

func (s *Store) neededDigests() (map[string]bool, error) {
	users, usersErr := s.usedByVMs()
	images, imagesErr := s.Images()
	kernel, _, kernelErr := s.Kernel()
	if err := errors.Join(usersErr, imagesErr, kernelErr); err != nil {
		return nil, err
	}
	needed := map[string]bool{}
	for digest := range users {
		needed[digest] = true
	}
	for _, image := range images {
		needed[image.Digest] = true
	}
	for _, digest := range []string{kernel.Image, kernel.Drivers, kernel.Modules} {
		needed[digest] = true
	}
	return needed, nil
}
