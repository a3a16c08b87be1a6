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
	"quoll/internal/vmdir"
)

// The disk of an ephemeral VM has the second name while it starts, for a hypervisor that must open it.
const diskName, passingDiskName = vmdir.DiskName, "passing.img"

// ErrNoVM means that no VM has that name.
var ErrNoVM = errors.New("there is no VM named")

// ErrBusy means that a VM has a supervisor, or that another command is at work on it.
var ErrBusy = errors.New("the VM is in use")

// A VM is a folder in the store. A lock on the folder means that it has a supervisor, and a lock on
// its disk that it has a hypervisor.
type VM struct {
	Name   string
	Folder string
	home   *Home
}

func (h *Home) at(name string) VM { return VM{name, filepath.Join(h.vms(), name), h} }

func (v VM) recordPath() string { return filepath.Join(v.Folder, "vm.json") }

// DiskPath returns where the VM's own disk is.
func (v VM) DiskPath() string { return filepath.Join(v.Folder, diskName) }

// VM finds a VM by name.
func (h *Home) VM(name string) (VM, error) {
	if err := config.CheckVMName(name); err != nil {
		return VM{}, err
	}
	vm := h.at(name)
	_, err := os.Stat(vm.Folder)
	if errors.Is(err, os.ErrNotExist) {
		err = fmt.Errorf("%w %s\nhint: `quoll ls` lists them, and `quoll create` makes one", ErrNoVM, name)
	}
	return vm, err
}

// VMs lists every VM, by name.
func (h *Home) VMs() ([]VM, error) {
	entries, err := os.ReadDir(h.vms())
	var vms []VM
	for _, entry := range entries {
		if entry.IsDir() && !strings.HasPrefix(entry.Name(), ".") {
			vms = append(vms, h.at(entry.Name()))
		}
	}
	return vms, err
}

// Record reads the VM's record.
func (v VM) Record() (Record, error) {
	record, err := Load[Record](v.recordPath(), vmVersion)
	record.Settings.FillLists()
	if err == nil {
		err = record.fillAPIs()
	}
	return record, err
}

// InForce is Record, but with the settings that the VM runs with, if it does.
func (v VM) InForce() (Record, error) {
	record, err := v.Record()
	if err != nil || !v.Supervised() {
		return record, err
	}
	session, err := v.Session()
	if session.Settings != nil {
		record.Settings = *session.Settings
	}
	return record, err
}

// Save replaces the record. It must be the caller's turn.
func (v VM) Save(record Record) error {
	record.Version = max(record.Version, record.needs())
	if review, err := v.home.Review(v.Name); err == nil && !slices.Equal(review.Shares, record.Settings.Shares) {
		record.Version = max(record.Version, thirdVMVersion) // Before it, a layer went by its share's place in the settings.
	}
	return Save(v.home, v.recordPath(), record)
}

// AwaitTurn keeps other commands from changing the VM, until the file is closed.
func (v VM) AwaitTurn() (*os.File, error) {
	const patience = 10 * time.Minute // The holder may be waiting for the VM to start.
	return lock(filepath.Join(v.Folder, "update.lock"), os.O_RDWR|os.O_CREATE, syscall.LOCK_EX, patience)
}

// TakeVoice returns nil unless the caller is the only one to notify the user about the VM, until the file is closed.
func (v VM) TakeVoice() *os.File {
	file, _ := lock(filepath.Join(v.Folder, "notify.lock"), os.O_RDWR|os.O_CREATE, syscall.LOCK_EX, 0)
	return file
}

// disposable reports whether the folder is that of a `quoll run`, or what is left of one.
// One that holds a disk never is.
func (v VM) disposable() bool {
	if _, err := os.Lstat(v.DiskPath()); !errors.Is(err, os.ErrNotExist) {
		return false
	}
	record, err := v.Record()
	return errors.Is(err, os.ErrNotExist) || err == nil && record.Ephemeral
}

// Supervised reports whether the VM has a supervisor, or is about to.
func (v VM) Supervised() bool { return locked(v.Folder) }

// Preparing reports whether the command that starts the VM has other work to do before it starts a supervisor.
func (v VM) Preparing() bool { return locked(filepath.Join(v.Folder, preparingName)) }

// InUse reports whether any process still holds the VM.
func (v VM) InUse() bool { return v.Supervised() || locked(lockPathOf(v.DiskPath())) }

// AwaitIdle returns once no process has held the VM for a moment.
func (v VM) AwaitIdle() {
	for _, path := range []string{v.Folder, lockPathOf(v.DiskPath())} {
		if file, err := os.Open(path); err == nil {
			for errors.Is(syscall.Flock(int(file.Fd()), syscall.LOCK_SH), syscall.EINTR) {
				continue
			}
			_ = file.Close()
		}
	}
}

// SupervisorPid asks the kernel who holds the supervisor's lock now. It is zero if nobody does.
func (v VM) SupervisorPid() int {
	file, err := os.Open(filepath.Join(v.Folder, vmdir.PidLockName))
	if err != nil {
		return 0
	}
	defer file.Close()
	holder := syscall.Flock_t{Type: syscall.F_WRLCK}
	if syscall.FcntlFlock(file.Fd(), syscall.F_GETLK, &holder) != nil || holder.Type == syscall.F_UNLCK {
		return 0
	}
	return int(holder.Pid)
}

// A Claim is the right to start or remove a VM. Processes that inherit its files keep it up.
type Claim struct {
	VM
	Lock *os.File
	HeldDisk
}

// Create makes a VM and claims it. format makes the file system on its empty disk. The disk of an
// ephemeral VM loses its name, so it goes with the last process that has it open.
func (h *Home) Create(name string, record Record, format func(path string) error) (_ *Claim, err error) {
	if err := config.CheckVMName(name); err != nil {
		return nil, err
	}
	folder, err := h.scratch()
	if err != nil {
		return nil, err
	}
	claim := &Claim{VM: h.at(filepath.Base(folder.Name())), Lock: folder}
	defer func() {
		if err != nil {
			_ = claim.Disk.Close()
			discard(folder)
		}
	}()
	if claim.Disk, err = newDisk(claim.Folder, record.Settings.DiskBytes, format); err != nil {
		return nil, err
	}
	record.Version = record.needs()
	if err := claim.publish(record, h.at(name)); errors.Is(err, os.ErrExist) {
		return nil, NameTaken(name)
	} else if err != nil {
		return nil, err
	}
	claim.VM = h.at(name)
	return claim, nil
}

// NameTaken is the error for a VM that cannot be made under that name.
func NameTaken(name string) error {
	return fmt.Errorf("there is a VM named %s already\nhint: choose another name, or remove it with `quoll rm %[1]s`", name)
}

func newDisk(folder string, bytes int64, format func(path string) error) (*os.File, error) {
	disk, err := os.OpenFile(filepath.Join(folder, diskName), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err = disk.Truncate(bytes); err == nil {
		err = format(disk.Name())
	}
	if err != nil {
		return nil, errors.Join(err, disk.Close())
	}
	return disk, nil
}

// publish syncs only what is meant to last.
func (c *Claim) publish(record Record, as VM) error {
	file, err := os.OpenFile(c.recordPath(), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := encode(file, record); err != nil {
		return err
	}
	if record.Ephemeral {
		return cmp.Or(os.Rename(c.DiskPath(), c.OpenDiskPath(record)), os.Rename(c.Folder, as.Folder))
	}
	if err := errors.Join(file.Sync(), c.Disk.Sync()); err != nil {
		return err
	}
	return commit(c.Lock, as.Folder)
}

// Claim waits a moment for commands that are only looking, and for up to patience for a hypervisor
// whose supervisor has died to see its guest out.
func (v VM) Claim(patience time.Duration) (*Claim, error) {
	folder, err := lock(v.Folder, os.O_RDONLY, syscall.LOCK_EX, 200*time.Millisecond)
	if errors.Is(err, errLocked) {
		return nil, ErrBusy
	} else if err != nil {
		return nil, err
	}
	// A VM that has lost its disk can still be removed.
	disk, err := lockDisk(v.DiskPath(), os.O_RDWR, syscall.LOCK_EX, patience)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, errors.Join(err, folder.Close())
	}
	return &Claim{v, folder, disk}, nil
}

// OpenDiskPath is DiskPath, or the name that an ephemeral VM's disk has or had.
func (v VM) OpenDiskPath(record Record) string {
	if record.Ephemeral {
		return filepath.Join(v.Folder, passingDiskName)
	}
	return v.DiskPath()
}

const preparingName = "preparing.lock"

// Prepare makes Preparing true until the file is closed. If it cannot, the VM only seems unresponsive meanwhile.
func (c *Claim) Prepare() *os.File {
	file, _ := lock(filepath.Join(c.Folder, preparingName), os.O_RDWR|os.O_CREATE, syscall.LOCK_EX, time.Second)
	return file
}

// UnnameDisk does nothing to a kept VM.
func (c *Claim) UnnameDisk() {
	_ = os.Remove(filepath.Join(c.Folder, passingDiskName)) // Or it goes with the folder.
}

// Keep makes a kept VM, with that record, of an ephemeral one whose disk still has its name.
func (v VM) Keep(record Record) error {
	record.Ephemeral = false
	if err := v.Save(record); err != nil {
		return err
	}
	return Commit(filepath.Join(v.Folder, passingDiskName), v.DiskPath())
}

// Release gives up this process's share of the claim.
func (c *Claim) Release() {
	c.CloseDisk()
	_ = c.Lock.Close()
}

// Remove deletes the VM, all at once as far as other commands can tell. Its journal, its review and its checkpoints stay.
func (c *Claim) Remove() error {
	defer c.Release()
	c.CloseDisk() // NFS cannot remove a file that is open.
	return c.home.throwAway(c.Folder)
}
