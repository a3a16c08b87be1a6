package store

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"quoll/cli/internal/config"
	"quoll/cli/internal/store/atomicfile"
	"quoll/cli/internal/store/flock"
	"quoll/internal/hint"
	"quoll/internal/vmdir"
)

const (
	// volumeVersion covers a volume's record and its disk, which is ext4 with the guest's files under files/.
	volumeVersion    = 1
	volumeRecordName = "volume.json"
)

// A Volume is a disk that belongs to no VM. Whoever has it attached holds a lock on that disk.
type Volume struct {
	Version int       `json:"version"`
	Bytes   int64     `json:"bytes"`
	Created time.Time `json:"created"`

	Name string `json:"-"`
}

func (h *Home) volumeDir(name string) string { return filepath.Join(h.volumes(), name) }

// VolumePath returns where a volume's disk is.
func (h *Home) VolumePath(name string) string {
	return filepath.Join(h.volumeDir(name), vmdir.DiskName)
}

// Volume finds a volume by name.
func (h *Home) Volume(name string) (Volume, error) {
	if err := config.CheckVolumeName(name); err != nil {
		return Volume{}, err
	}
	volume, err := Load[Volume](filepath.Join(h.volumeDir(name), volumeRecordName), volumeVersion)
	volume.Name = name
	return volume, explainMissingVolume(name, err)
}

func explainMissingVolume(name string, err error) error {
	if errors.Is(err, os.ErrNotExist) {
		err := fmt.Errorf("there is no volume named %s", name)
		return hint.Wrapf(err, "make it with `quoll volume create %s`", name)
	}
	return err
}

// Volumes returns the volumes that can be read, by name, and the others' errors.
func (h *Home) Volumes() ([]Volume, error) { return loadEach(h.volumes(), h.Volume) }

// CreateVolume makes a volume. format makes the file system on its empty disk.
func (h *Home) CreateVolume(name string, bytes int64, format func(path string) error) error {
	if err := config.CheckVolumeName(name); err != nil {
		return err
	}
	scratch, err := h.files.NewScratch()
	if err != nil {
		return err
	}
	defer scratch.Discard()
	disk, err := newDisk(scratch.Path(vmdir.DiskName), bytes, format)
	if err != nil {
		return err
	}
	defer disk.Close()
	if err := disk.Sync(); err != nil {
		return err
	}
	record := Volume{Version: volumeVersion, Bytes: bytes, Created: time.Now().UTC()}
	if err := Save(h, scratch.Path(volumeRecordName), record); err != nil {
		return err
	}

	if err := os.MkdirAll(h.volumes(), 0o700); err != nil {
		return err
	}
	if err := atomicfile.SyncDir(h.data); err != nil {
		return err
	}
	err = atomicfile.CommitFile(scratch.Dir, h.volumeDir(name))
	if errors.Is(err, os.ErrExist) {
		return fmt.Errorf("there is a volume named %s already", name)
	}
	return err
}

// VolumeUsers returns the VMs whose settings name a volume or that still run with it, and those of them that run with
// it. It skips what cannot be read: the result is for telling the user, and it is the locks that keep a volume safe.
func (h *Home) VolumeUsers(name string) (all, running []string) {
	hasVolume := func(record Record) bool {
		return slices.ContainsFunc(record.Settings.Volumes, func(v config.Volume) bool { return v.Name == name })
	}
	vms, _ := h.VMs()
	for _, vm := range vms {
		stored, _ := vm.Record()
		inForce, _ := vm.RecordInForce()
		if hasVolume(inForce) && vm.InUse() {
			running = append(running, vm.Name)
		}
		if hasVolume(stored) || hasVolume(inForce) {
			all = append(all, vm.Name)
		}
	}
	return all, running
}

// AttachVolume opens and locks a volume's disk for a VM. A volume can have one writer, or any number of readers.
func (h *Home) AttachVolume(volume config.Volume, vmName string) (LockedDisk, error) {
	if _, err := h.Volume(volume.Name); err != nil {
		return LockedDisk{}, err
	}
	flag := os.O_RDWR
	mode := flock.Exclusive
	if volume.ReadOnly {
		//guard:read-only-volumes-cli
		flag = os.O_RDONLY
		mode = flock.Shared
	}
	disk, err := lockDisk(h.VolumePath(volume.Name), flag, mode, probeTimeout)
	if errors.Is(err, flock.ErrLocked) {
		_, running := h.VolumeUsers(volume.Name)
		others := slices.DeleteFunc(running, func(name string) bool { return name == vmName })
		err := fmt.Errorf("the volume %s is in use by %s, and can have one writer or else only readers",
			volume.Name, describeUsers(others))
		return LockedDisk{}, hint.Wrap(err, "stop that VM, or attach it with :ro to both")
	}
	return disk, err
}

func describeUsers(vmNames []string) string {
	if len(vmNames) == 0 {
		return "another VM"
	}
	return strings.Join(vmNames, ", ")
}

// RemoveVolume removes a volume, unless a VM has it, running or not.
func (h *Home) RemoveVolume(name string) error {
	if err := config.CheckVolumeName(name); err != nil {
		return err
	}
	users, _ := h.VolumeUsers(name)
	// Any other error is ignored, so that a volume which has lost its disk can be removed too.
	disk, err := lockDisk(h.VolumePath(name), os.O_RDONLY, flock.Exclusive, 0)
	defer disk.CloseDisk()
	if len(users) > 0 || errors.Is(err, flock.ErrLocked) {
		err := fmt.Errorf("the volume %s belongs to %s", name, describeUsers(users))
		return hint.Wrapf(err, "remove that VM, or stop it and run `quoll update NAME --unvolume %s`", name)
	}
	return explainMissingVolume(name, h.remove(h.volumeDir(name)))
}
