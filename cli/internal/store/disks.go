package store

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// A Disk is a read-only file that is stored by its digest, for as long as some record names it.
type Disk struct {
	Digest string `json:"digest"`
	Bytes  int64  `json:"bytes"`
}

// DiskPath returns where the disk with that digest is.
func (h *Home) DiskPath(digest string) string { return filepath.Join(h.disks(), digest+".img") }

// Used returns how much of the host's disk a sparse file takes.
func Used(path string) int64 {
	var stat syscall.Stat_t
	_ = syscall.Stat(path, &stat) // One that has gone takes none.
	return stat.Blocks * 512
}

// Disks lets a command add disks, and keeps any from being removed before it has written the record that names them.
type Disks struct {
	home          *Home
	held, scratch *os.File
}

// Disks must be closed.
func (h *Home) Disks() *Disks { return &Disks{home: h} }

// Hold keeps every disk from now on.
func (d *Disks) Hold() (err error) {
	if d.held == nil {
		d.held, err = lock(d.home.disks(), os.O_RDONLY, syscall.LOCK_SH, time.Minute)
	}
	return err
}

// Close removes whatever has been added in vain, or replaced.
func (d *Disks) Close() {
	if _ = d.held.Close(); d.scratch != nil {
		d.home.collect()
		discard(d.scratch)
	}
}

// Scratch returns a folder for work, which goes with d.
func (d *Disks) Scratch() (_ string, err error) {
	if d.scratch == nil {
		if d.scratch, err = d.home.scratch(); err != nil {
			return "", err
		}
	}
	return d.scratch.Name(), nil
}

// Add stores what write makes. Its folder is private, and the file is not, since under root the hypervisor runs as nobody.
func (d *Disks) Add(write func(*os.File) error) (Disk, error) {
	folder, err := d.Scratch()
	if err != nil {
		return Disk{}, err
	}
	file, err := os.CreateTemp(folder, "disk")
	if err != nil {
		return Disk{}, err
	}
	defer file.Close()
	if err := write(file); err != nil {
		return Disk{}, err
	}
	hash := sha256.New()
	size, err := io.Copy(hash, io.NewSectionReader(file, 0, 1<<62))
	if err := errors.Join(err, file.Chmod(0o444), d.Hold()); err != nil {
		return Disk{}, err
	}
	disk := Disk{"sha256-" + hex.EncodeToString(hash.Sum(nil)), size}
	if _, absent := os.Stat(d.home.DiskPath(disk.Digest)); absent == nil {
		return disk, nil // VMs that run share the host's cache of that one.
	}
	return disk, commit(file, d.home.DiskPath(disk.Digest))
}

// UsedByVMs returns the names of the VMs that lie on each disk.
func (h *Home) UsedByVMs() (map[string][]string, error) {
	vms, err := h.VMs()
	users := map[string][]string{}
	for _, vm := range vms {
		record, recordErr := vm.Record()
		if _, gone := os.Stat(vm.Folder); gone == nil {
			users[record.ImageDigest], err = append(users[record.ImageDigest], vm.Name), errors.Join(err, recordErr)
		}
	}
	return users, err
}

// collect is Collect for those who can leave it to `image prune`.
func (h *Home) collect() { _ = h.Collect() }

// Collect removes the disks that no record names. It removes none if a record cannot be read, since that may name any.
func (h *Home) Collect() error {
	held, err := lock(h.disks(), os.O_RDONLY, syscall.LOCK_EX, 2*time.Second)
	if err != nil {
		return err
	}
	defer held.Close()
	users, usersErr := h.UsedByVMs()
	images, imagesErr := h.Images()
	kernel, _, kernelErr := h.Kernel()
	names, err := held.Readdirnames(0)
	if err := errors.Join(usersErr, imagesErr, kernelErr, err); err != nil {
		return err
	}
	named := []string{kernel.Image, kernel.Drivers, kernel.Modules}
	for _, image := range images {
		named = append(named, image.Digest)
	}
	for _, name := range names {
		if digest, ours := strings.CutSuffix(name, ".img"); ours && users[digest] == nil && !slices.Contains(named, digest) {
			err = errors.Join(err, os.Remove(h.DiskPath(digest)))
		}
	}
	return err
}
