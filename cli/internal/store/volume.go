package store

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"quoll/cli/internal/config"
)

// volumeVersion covers a volume's record and its disk, which is ext4 with the guest's files under files/.
const volumeVersion = 1

// A Volume is a disk that belongs to no VM. Whoever has it attached holds a lock on that disk.
type Volume struct {
	Version int       `json:"version"`
	Bytes   int64     `json:"bytes"`
	Created time.Time `json:"created"`

	Name string `json:"-"`
}

// VolumePath returns where a volume's disk is.
func (h *Home) VolumePath(name string) string { return filepath.Join(h.volumes(), name, diskName) }

// Volume finds a volume by name.
func (h *Home) Volume(name string) (Volume, error) {
	if err := config.CheckVolumeName(name); err != nil {
		return Volume{}, err
	}
	v, err := Load[Volume](filepath.Join(h.volumes(), name, "volume.json"), volumeVersion)
	if v.Name = name; errors.Is(err, os.ErrNotExist) {
		err = noVolume(name)
	}
	return v, err
}

func noVolume(name string) error {
	return fmt.Errorf("there is no volume named %s\nhint: make it with `quoll volume create %[1]s`", name)
}

// Volumes lists those that can be read, by name.
func (h *Home) Volumes() (volumes []Volume, err error) {
	entries, err := os.ReadDir(h.volumes())
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		v, unreadable := h.Volume(entry.Name())
		if err = errors.Join(err, unreadable); unreadable == nil {
			volumes = append(volumes, v)
		}
	}
	return volumes, err
}

// CreateVolume has format make the file system on its empty disk.
func (h *Home) CreateVolume(name string, bytes int64, format func(path string) error) error {
	if err := config.CheckVolumeName(name); err != nil {
		return err
	}
	folder, err := h.scratch()
	if err != nil {
		return err
	}
	defer discard(folder)
	disk, err := newDisk(folder.Name(), bytes, format)
	if err != nil {
		return err
	}
	defer disk.Close()
	record := Volume{Version: volumeVersion, Bytes: bytes, Created: time.Now().UTC()}
	if err := errors.Join(disk.Sync(), Save(h, filepath.Join(folder.Name(), "volume.json"), record), os.MkdirAll(h.volumes(), 0o700), syncFolder(h.data)); err != nil {
		return err
	}
	if err = commit(folder, filepath.Join(h.volumes(), name)); errors.Is(err, os.ErrExist) {
		return fmt.Errorf("there is a volume named %s already", name)
	}
	return err
}

// VolumeUsers returns the VMs whose settings name a volume, or that still run with it.
func (h *Home) VolumeUsers(name string) (all, running []string) {
	vms, _ := h.VMs() // The locks decide. This is to tell the user.
	has := func(r Record) bool {
		return slices.ContainsFunc(r.Settings.Volumes, func(v config.Volume) bool { return v.Name == name })
	}
	for _, vm := range vms {
		stored, _ := vm.Record()
		inForce, _ := vm.InForce()
		if has(inForce) && vm.InUse() {
			running = append(running, vm.Name)
		}
		if has(stored) || has(inForce) {
			all = append(all, vm.Name)
		}
	}
	return all, running
}

// AttachVolume opens a volume's disk for one writer or for any number of readers, until it is closed.
func (h *Home) AttachVolume(v config.Volume, vm string) (HeldDisk, error) {
	if _, err := h.Volume(v.Name); err != nil {
		return HeldDisk{}, err
	}
	flag, how := os.O_RDWR, syscall.LOCK_EX
	if v.ReadOnly {
		flag, how = os.O_RDONLY, syscall.LOCK_SH
	}
	disk, err := lockDisk(h.VolumePath(v.Name), flag, how, 200*time.Millisecond)
	if errors.Is(err, errLocked) {
		_, running := h.VolumeUsers(v.Name)
		running = slices.DeleteFunc(running, func(name string) bool { return name == vm })
		err = fmt.Errorf("the volume %s is in use by %s, and can have one writer or else only readers\nhint: stop that VM, or attach it with :ro to both", v.Name, orAnother(running))
	}
	return disk, err
}

func orAnother(names []string) string { return cmp.Or(strings.Join(names, ", "), "another VM") }

// RemoveVolume refuses one that a VM has, running or not.
func (h *Home) RemoveVolume(name string) error {
	if err := config.CheckVolumeName(name); err != nil {
		return err
	}
	users, _ := h.VolumeUsers(name)
	disk, err := lockDisk(h.VolumePath(name), os.O_RDONLY, syscall.LOCK_EX, 0) // One that has lost its disk can go too.
	defer disk.CloseDisk()
	if len(users) > 0 || errors.Is(err, errLocked) {
		return fmt.Errorf("the volume %s belongs to %s\nhint: remove that VM, or stop it and run `quoll update NAME --unvolume %[1]s`", name, orAnother(users))
	}
	if err = h.throwAway(filepath.Join(h.volumes(), name)); errors.Is(err, os.ErrNotExist) {
		return noVolume(name)
	}
	return err
}
