package store

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"quoll/cli/internal/config"
	"quoll/cli/internal/store/atomicfile"
	"quoll/internal/hint"
	"quoll/internal/vmdir"
)

const recordName = "vm.json"

// ErrNoVM means that no VM has that name.
var ErrNoVM = errors.New("there is no VM named")

// A VM is a directory in the store, with a record and a disk in it. A kept VM lasts until it is removed, and an
// ephemeral one, such as that of `quoll run`, only while it runs.
type VM struct {
	Name string
	Dir  string
	home *Home
}

func (h *Home) vmAt(name string) VM {
	return VM{Name: name, Dir: filepath.Join(h.vms(), name), home: h}
}

func (v VM) path(name string) string { return filepath.Join(v.Dir, name) }

// DiskPath returns where a kept VM's disk is.
func (v VM) DiskPath() string { return v.path(vmdir.DiskName) }

// OpenDiskPath returns the path by which a hypervisor opens the VM's disk. An ephemeral VM's may have gone since.
func (v VM) OpenDiskPath(record Record) string {
	if record.Ephemeral {
		return v.path(vmdir.EphemeralDiskName)
	}
	return v.DiskPath()
}

// VM finds a VM by name, or fails with ErrNoVM.
func (h *Home) VM(name string) (VM, error) {
	if err := config.CheckVMName(name); err != nil {
		return VM{}, err
	}
	vm := h.vmAt(name)
	_, err := os.Stat(vm.Dir)
	if errors.Is(err, os.ErrNotExist) {
		return vm, hint.Wrap(fmt.Errorf("%w %s", ErrNoVM, name), "`quoll ls` lists them, and `quoll create` makes one")
	}
	return vm, err
}

// VMs lists every VM, by name.
func (h *Home) VMs() ([]VM, error) {
	entries, err := os.ReadDir(h.vms())
	var vms []VM
	for _, entry := range entries {
		if entry.IsDir() && !strings.HasPrefix(entry.Name(), ".") {
			vms = append(vms, h.vmAt(entry.Name()))
		}
	}
	return vms, err
}

// UsedByVMs returns, for the digest of each image's disk, the names of the VMs that were made from it.
func (h *Home) UsedByVMs() (map[string][]string, error) {
	vms, err := h.VMs()
	errs := []error{err}
	users := map[string][]string{}
	for _, vm := range vms {
		record, recordErr := vm.Record()
		if _, err := os.Stat(vm.Dir); err != nil {
			continue // It has been removed since it was listed.
		}
		users[record.ImageDigest] = append(users[record.ImageDigest], vm.Name)
		for _, tool := range record.Settings.Tools {
			if !slices.Contains(users[tool.Digest], vm.Name) {
				users[tool.Digest] = append(users[tool.Digest], vm.Name)
			}
		}
		errs = append(errs, recordErr)
	}
	return users, errors.Join(errs...)
}

// Record reads the VM's record.
func (v VM) Record() (Record, error) {
	record, err := Load[Record](v.path(recordName), vmVersion)
	record.Settings.FillLists()
	if err != nil {
		return record, err
	}
	err = record.fillAPIs()
	return record, err
}

// RecordInForce is like Record, but if the VM runs, the result has the settings that it runs with.
func (v VM) RecordInForce() (Record, error) {
	record, err := v.Record()
	if err != nil || !v.Supervised() {
		return record, err
	}
	state, err := v.RunState()
	if state.Settings != nil {
		record.Settings = *state.Settings
	}
	return record, err
}

// Save replaces the VM's record. The caller holds the update lock.
func (v VM) Save(record Record) error {
	record.Version = vmVersion
	return Save(v.home, v.path(recordName), record)
}

// isDisposable reports whether the directory is an ephemeral VM's, or what is left of one. One that has a kept VM's
// disk never is.
func (v VM) isDisposable() bool {
	if _, err := os.Lstat(v.DiskPath()); !errors.Is(err, os.ErrNotExist) {
		return false
	}
	record, err := v.Record()
	if err != nil {
		return errors.Is(err, os.ErrNotExist)
	}
	return record.Ephemeral
}

// NameTaken returns the error for a VM that cannot be made because another has its name.
func NameTaken(name string) error {
	err := fmt.Errorf("there is a VM named %s already", name)
	return hint.Wrapf(err, "choose another name, or remove it with `quoll rm %s`", name)
}

// Create makes a VM and returns its run lock. format makes the file system on its empty disk.
func (h *Home) Create(name string, record Record, format func(path string) error) (*RunLock, error) {
	if err := config.CheckVMName(name); err != nil {
		return nil, err
	}
	// The VM is built in a scratch directory, whose lock becomes its run lock.
	scratch, err := h.files.NewScratch()
	if err != nil {
		return nil, err
	}
	disk, err := newDisk(scratch.Path(vmdir.DiskName), record.Settings.DiskBytes, format)
	if err != nil {
		scratch.Discard()
		return nil, err
	}
	vm := h.vmAt(name)
	record.Version = vmVersion
	if err := vm.commitNew(scratch, record, disk); err != nil {
		_ = disk.Close()
		scratch.Discard()
		if errors.Is(err, os.ErrExist) {
			return nil, NameTaken(name)
		}
		return nil, err
	}
	return &RunLock{VM: vm, Lock: scratch.Dir, LockedDisk: LockedDisk{Disk: disk}}, nil
}

// newDisk makes a sparse file, and has format make a file system in it.
func newDisk(path string, size int64, format func(path string) error) (*os.File, error) {
	disk, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := disk.Truncate(size); err != nil {
		return nil, errors.Join(err, disk.Close())
	}
	if err := format(path); err != nil {
		return nil, errors.Join(err, disk.Close())
	}
	return disk, nil
}

// commitNew writes the record beside the disk, and makes the scratch directory the VM's. Only a kept VM is synced.
func (v VM) commitNew(scratch *atomicfile.Scratch, record Record, disk *os.File) error {
	file, err := os.OpenFile(scratch.Path(recordName), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := atomicfile.Encode(file, record); err != nil {
		return err
	}
	if record.Ephemeral {
		if err := os.Rename(disk.Name(), scratch.Path(vmdir.EphemeralDiskName)); err != nil {
			return err
		}
		return os.Rename(scratch.Path(), v.Dir)
	}
	if err := errors.Join(file.Sync(), disk.Sync()); err != nil {
		return err
	}
	return atomicfile.CommitFile(scratch.Dir, v.Dir)
}

// UnlinkEphemeralDisk unlinks an ephemeral VM's disk, which then goes with the last process that has it open.
// It does nothing to a kept VM.
func (c *RunLock) UnlinkEphemeralDisk() {
	_ = os.Remove(c.path(vmdir.EphemeralDiskName)) // If this fails, the disk goes with the directory.
}

// Keep turns an ephemeral VM whose disk has not been unlinked into a kept one, with that record.
func (v VM) Keep(record Record) error {
	record.Ephemeral = false
	if err := v.Save(record); err != nil {
		return err
	}
	return atomicfile.Commit(v.path(vmdir.EphemeralDiskName), v.DiskPath())
}

// Remove deletes the VM, all at once as far as other commands can tell, and releases the lock.
// The VM's journal, its review and its clones stay.
func (c *RunLock) Remove() error {
	defer c.Release()
	c.CloseDisk() // NFS cannot remove a file that is open.
	return c.home.remove(c.Dir)
}
