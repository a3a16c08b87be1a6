// Package flock takes advisory locks on files and directories. The kernel drops a lock when the last descriptor for it
// is closed, so a lock outlasts no crash, and a child that inherits the descriptor keeps it up.
//
// Only the user's own processes can reach the files that are locked, so the package distrusts nobody.
package flock

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"
)

// ErrLocked means that another process held a conflicting lock for all of the timeout.
var ErrLocked = errors.New("in use")

// A Mode says whether other processes may hold a lock at the same time.
type Mode int

// The modes of a lock.
const (
	Shared    Mode = syscall.LOCK_SH
	Exclusive Mode = syscall.LOCK_EX
)

const retryInterval = 5 * time.Millisecond

// Open opens path and locks it, waiting for up to timeout. Closing the file unlocks it. If path is removed during the
// wait, Open fails with os.ErrNotExist.
//
// On NFS, an exclusive lock on anything but a directory needs a flag that opens it for writing.
func Open(path string, flag int, mode Mode, timeout time.Duration) (*os.File, error) {
	file, err := os.OpenFile(path, flag, 0o600)
	if err != nil {
		return nil, err
	}
	err = Lock(file, mode, timeout)
	if err == nil && !StillAt(file, path) {
		err = os.ErrNotExist
	}
	if err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return file, nil
}

// File is Open for a file that exists only to be locked. It creates the file if that is missing.
func File(path string, mode Mode, timeout time.Duration) (*os.File, error) {
	return Open(path, os.O_RDWR|os.O_CREATE, mode, timeout)
}

// Dir is Open for a directory.
func Dir(path string, mode Mode, timeout time.Duration) (*os.File, error) {
	return Open(path, os.O_RDONLY, mode, timeout)
}

// Lock locks a file that is open already, or changes the mode of its lock.
func Lock(file *os.File, mode Mode, timeout time.Duration) error {
	deadline := time.Now().Add(timeout)
	for {
		err := syscall.Flock(int(file.Fd()), int(mode)|syscall.LOCK_NB)
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			return err
		}
		if !time.Now().Before(deadline) {
			return ErrLocked
		}
		time.Sleep(retryInterval)
	}
}

// StillAt reports whether path still names the open file.
func StillAt(file *os.File, path string) bool {
	opened, openedErr := file.Stat()
	named, namedErr := os.Stat(path)
	return openedErr == nil && namedErr == nil && os.SameFile(opened, named)
}

// IsHeld reports whether a process holds an exclusive lock on path. It finds out by taking a shared lock for a moment,
// so whoever wants the exclusive one should allow for a short wait.
func IsHeld(path string) bool {
	file, err := Open(path, os.O_RDONLY, Shared, 0)
	if err != nil {
		return errors.Is(err, ErrLocked)
	}
	_ = file.Close()
	return false
}

// HasHolders is IsHeld for a lock of either mode, on a file.
func HasHolders(path string) bool {
	file, err := Open(path, os.O_RDWR, Exclusive, 0)
	if err != nil {
		return errors.Is(err, ErrLocked)
	}
	_ = file.Close()
	return false
}

// AwaitRelease returns once no process holds an exclusive lock on path, or at once if path cannot be opened.
func AwaitRelease(path string) {
	file, err := os.Open(path)
	if err != nil {
		return
	}
	defer file.Close()
	for {
		if err := syscall.Flock(int(file.Fd()), syscall.LOCK_SH); !errors.Is(err, syscall.EINTR) {
			return
		}
	}
}
