package store

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"quoll/cli/internal/store/flock"
	"quoll/internal/vmdir"
)

// This file has all of a VM's locks. Each is on the VM's directory or on a file in it, and the kernel drops it when its
// last holder dies. A command that needs several takes them in this order, and may skip any.
//
//	Lock       On              Held by                    Means
//	update     update.lock     one command                Only it changes the record, snapshots or run state.
//	agents     agents.lock     each agent, shared         A command such as `quoll agent` is using the VM.
//	run        the directory   a command, its supervisor  The VM is being started or removed, or has a supervisor.
//	disk       disk.img        that, its hypervisor       The disk may be written, even with no supervisor.
//	preparing  preparing.lock  that command               The start has slow work to do before it has a supervisor.
//
// Two more have no place in the order, since nobody ever waits for them.
//
//	pid        pid.lock        the supervisor             The kernel can say which process the supervisor is.
//	notify     notify.lock     one command                Only it tells the user of the VM's questions.
//
// A start records the run state under the run lock alone. From then on it is changed under the update lock, once the
// supervisor says that the VM runs. The pid lock is a POSIX record lock, because only those name their holder. The
// others are flocks, which a child inherits with the descriptor.
//
// What a VM uses but does not own has locks too. Each is described where it is taken, and each wait for one is bounded:
// a volume's disk (volume.go), a review (review.go), a clone and its watcher (clone.go), the images' disks
// (imagestore), the templates (templatestore), a history (historystore) and a scratch directory (atomicfile).
const (
	updateLockName    = "update.lock"
	agentsLockName    = "agents.lock"
	preparingLockName = "preparing.lock"
	notifyLockName    = "notify.lock"

	// diskLockName stands in for the disk where that cannot be locked itself. See hypervisorLocksCollide.
	diskLockName = "disk.lock"
)

const (
	// updateTimeout is long, because the lock's holder may be waiting for the VM to start.
	updateTimeout = 10 * time.Minute

	// probeTimeout outlasts other commands' tests of whether a lock is held, each of which takes it for a moment.
	probeTimeout = 200 * time.Millisecond
)

// ErrBusy means that a VM has a supervisor, or that another command holds its run lock.
var ErrBusy = errors.New("the VM is in use")

// LockUpdate takes the update lock, which keeps other commands from changing the VM until the file is closed.
func (v VM) LockUpdate() (*os.File, error) {
	return flock.File(v.path(updateLockName), flock.Exclusive, updateTimeout)
}

// An AgentLease is one command's share of the agents lock. The lock's file is not empty while the VM runs only for
// agents. Taking, testing and releasing a lease each need the update lock.
type AgentLease struct{ file *os.File }

// TakeAgentLease takes a share of the agents lock. If the caller is about to start the VM, it records that the VM
// will run only for agents.
func (v VM) TakeAgentLease(starting bool) (AgentLease, error) {
	file, err := flock.File(v.path(agentsLockName), flock.Shared, time.Minute)
	if err != nil {
		return AgentLease{}, err
	}
	if starting {
		err = file.Truncate(1)
	}
	return AgentLease{file: file}, err
}

// File returns the lease's file, for a process that is to inherit it.
func (s AgentLease) File() *os.File { return s.file }

// InheritedLease returns the lease that a process has been given.
func InheritedLease(file *os.File) AgentLease { return AgentLease{file: file} }

// HasAgents reports whether any command holds a share of the agents lock.
func (v VM) HasAgents() bool { return flock.HasHolders(v.path(agentsLockName)) }

// Release gives up the lease. It reports whether the VM was started for agents, and the last of them has now left.
func (s AgentLease) Release() bool {
	defer s.file.Close()
	info, err := s.file.Stat()
	if err != nil || info.Size() == 0 {
		return false
	}
	if err := flock.Lock(s.file, flock.Exclusive, 0); err != nil {
		return false // Another agent still has a lease.
	}
	return s.file.Truncate(0) == nil
}

// A RunLock is a VM's run lock and its disk lock, which together are the right to start or remove it.
// Processes that inherit its files keep the locks up.
type RunLock struct {
	VM

	// Lock is the VM's open directory.
	Lock *os.File
	LockedDisk
}

// LockRun takes the run lock, or fails with ErrBusy. It then takes the disk lock, and waits for up to timeout while a
// hypervisor whose supervisor has died finishes shutting its guest down.
func (v VM) LockRun(timeout time.Duration) (*RunLock, error) {
	dir, err := flock.Dir(v.Dir, flock.Exclusive, probeTimeout)
	if errors.Is(err, flock.ErrLocked) {
		return nil, ErrBusy
	}
	if err != nil {
		return nil, err
	}
	disk, err := lockDisk(v.DiskPath(), os.O_RDWR, flock.Exclusive, timeout)
	if err != nil && !errors.Is(err, os.ErrNotExist) { // A VM that has lost its disk can still be removed.
		return nil, errors.Join(err, dir.Close())
	}
	return &RunLock{VM: v, Lock: dir, LockedDisk: disk}, nil
}

// Release closes this process's copies of both locks.
func (c *RunLock) Release() {
	c.CloseDisk()
	_ = c.Lock.Close()
}

// Supervised reports whether the run lock is held: the VM has a supervisor, or is about to.
func (v VM) Supervised() bool { return flock.IsHeld(v.Dir) }

// InUse reports whether any process still holds the run lock or the disk lock.
func (v VM) InUse() bool { return v.Supervised() || flock.IsHeld(diskLockPath(v.DiskPath())) }

// AwaitIdle returns once the run lock and then the disk lock have each been free for a moment.
func (v VM) AwaitIdle() {
	flock.AwaitRelease(v.Dir)
	flock.AwaitRelease(diskLockPath(v.DiskPath()))
}

// A LockedDisk is an open disk, a VM's or a volume's. It stays locked until every copy of its files is closed.
type LockedDisk struct {
	// Disk is nil if it is missing.
	Disk *os.File

	// DiskLock is nil if the lock is on the disk itself.
	DiskLock *os.File
}

// CloseDisk closes this process's copies of the files. Either may be nil, or closed already.
func (d LockedDisk) CloseDisk() {
	_ = d.Disk.Close()
	_ = d.DiskLock.Close()
}

// diskLockPath returns the file whose lock stands for a disk.
func diskLockPath(diskPath string) string {
	if dir := filepath.Dir(diskPath); hypervisorLocksCollide(dir) {
		return filepath.Join(dir, diskLockName)
	}
	return diskPath
}

// lockDisk is flock.Open for a disk that a hypervisor is to open.
func lockDisk(path string, flag int, mode flock.Mode, timeout time.Duration) (LockedDisk, error) {
	lockPath := diskLockPath(path)
	if lockPath == path {
		disk, err := flock.Open(path, flag, mode, timeout)
		return LockedDisk{Disk: disk}, err
	}
	lock, err := flock.File(lockPath, mode, timeout)
	if err != nil {
		return LockedDisk{}, err
	}
	disk, err := os.OpenFile(path, flag, 0)
	if err != nil {
		_ = lock.Close()
		return LockedDisk{}, err
	}
	return LockedDisk{Disk: disk, DiskLock: lock}, nil
}

// LockPreparing takes the preparing lock, until the file is closed. If it cannot, it returns nil, and the VM only seems
// unresponsive meanwhile.
func (c *RunLock) LockPreparing() *os.File {
	file, _ := flock.File(c.path(preparingLockName), flock.Exclusive, time.Second)
	return file
}

// Preparing reports whether the command that starts the VM has other work to do before it starts a supervisor.
func (v VM) Preparing() bool { return flock.IsHeld(v.path(preparingLockName)) }

// SupervisorPid asks the kernel who holds the pid lock now. It returns zero if nobody does.
func (v VM) SupervisorPid() int {
	file, err := os.Open(v.path(vmdir.PidLockName))
	if err != nil {
		return 0
	}
	defer file.Close()
	holder := syscall.Flock_t{Type: syscall.F_WRLCK}
	if err := syscall.FcntlFlock(file.Fd(), syscall.F_GETLK, &holder); err != nil || holder.Type == syscall.F_UNLCK {
		return 0
	}
	return int(holder.Pid)
}

// LockNotify takes the notify lock, until the file is closed. It returns nil if another command has the lock.
func (v VM) LockNotify() *os.File {
	file, _ := flock.File(v.path(notifyLockName), flock.Exclusive, 0)
	return file
}
