package store

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"quoll/cli/internal/config"
)

// A Clone is the directory that has the checkpoints of one share in clone mode. Package clone says what is in it.
// It has the VM's name, and outlives the VM while work waits in it. A lock on it is held for each operation.
type Clone struct {
	Name, Key string
	home      *Home
}

func (h *Home) clones() string { return filepath.Join(h.data, "clones") }

// cloneSeparator is in no VM's name.
const cloneSeparator = "@"

// Clone returns the place for a VM's share, which need not exist yet.
func (h *Home) Clone(name, key string) Clone { return Clone{name, key, h} }

// Clones lists those of one VM, or with no name those of all.
func (h *Home) Clones(name string) (found []Clone) {
	entries, _ := os.ReadDir(h.clones()) // It is made with the first.
	for _, entry := range entries {
		owner, key, _ := strings.Cut(entry.Name(), cloneSeparator)
		if config.CheckVMName(owner) == nil && (name == "" || name == owner) {
			found = append(found, h.Clone(owner, key))
		}
	}
	return found
}

// Path returns the path of a file in the directory.
func (c Clone) Path(names ...string) string {
	return filepath.Join(c.home.clones(), c.Name+cloneSeparator+c.Key, filepath.Join(names...))
}

// Commit gives a finished directory the clone's name.
func (c Clone) Commit(dir string) error {
	if err := os.MkdirAll(c.home.clones(), 0o700); err != nil {
		return err
	}
	if err := Commit(dir, c.Path()); !errors.Is(err, os.ErrExist) { // Another command may have been first.
		return err
	}
	return nil
}

// Lock keeps other commands from the clone until the file is closed. It fails with os.ErrNotExist if there is none.
func (c Clone) Lock(ctx context.Context, timeout time.Duration) (*os.File, error) {
	for deadline := time.Now().Add(timeout); time.Now().Before(deadline); {
		file, err := lock(c.Path(), os.O_RDONLY, syscall.LOCK_EX, 100*time.Millisecond)
		if !errors.Is(err, errLocked) {
			return file, err
		} else if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
	}
	return nil, fmt.Errorf("another command is at work on the clone of %s", c.Name)
}

// Locked reports whether a command holds that lock.
func (c Clone) Locked() bool { return locked(c.Path()) }

// LockWatch returns nil unless the caller is the only one to wait for the guest's changes, until the file is closed.
func (c Clone) LockWatch() *os.File {
	file, _ := lock(c.Path("watch.lock"), os.O_RDWR|os.O_CREATE, syscall.LOCK_EX, 0) // Then another command waits.
	return file
}

// Remove deletes the directory, all at once as far as other commands can tell.
func (c Clone) Remove() error { return c.home.throwAway(c.Path()) }

// Scratch returns an empty directory, and what removes it. If the command is killed, the next one removes it.
func (h *Home) Scratch() (dir string, remove func(), _ error) {
	scratch, err := h.scratch()
	if err != nil {
		return "", nil, err
	}
	return scratch.Name(), func() { discard(scratch) }, nil
}

// Commit gives a finished file or directory its name, so that both outlast a power cut.
func Commit(from, to string) error {
	file, err := os.Open(from)
	if err != nil {
		return err
	}
	defer file.Close()
	return commit(file, to)
}
