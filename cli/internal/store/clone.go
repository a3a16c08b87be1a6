package store

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"quoll/cli/internal/config"
	"quoll/cli/internal/store/atomicfile"
	"quoll/cli/internal/store/flock"
)

// nameSeparator joins a VM's name to another part of a file's name. No VM's name has it.
const nameSeparator = "@"

// A Clone is the directory that has the checkpoints of one share in clone mode. Package clone says what is in it.
// It goes by the VM's name, and outlives the VM while work waits in it.
type Clone struct {
	// Name is the VM's name, and Key stands for the share.
	Name, Key string
	home      *Home
}

// Clone returns the place for the checkpoints of a VM's share, which need not exist yet.
func (h *Home) Clone(name, key string) Clone { return Clone{Name: name, Key: key, home: h} }

// Clones lists the clones of one VM, or if the name is empty, those of every VM.
func (h *Home) Clones(name string) []Clone {
	entries, _ := os.ReadDir(h.clones()) // The directory is made with the first clone.
	var clones []Clone
	for _, entry := range entries {
		owner, key, _ := strings.Cut(entry.Name(), nameSeparator)
		if config.CheckVMName(owner) == nil && (name == "" || name == owner) {
			clones = append(clones, h.Clone(owner, key))
		}
	}
	return clones
}

// Path returns the path of a file in the clone's directory, or with no names that of the directory.
func (c Clone) Path(names ...string) string {
	return filepath.Join(c.home.clones(), c.Name+nameSeparator+c.Key, filepath.Join(names...))
}

// Commit makes a finished directory the clone's, unless another command has been first.
func (c Clone) Commit(dir string) error {
	if err := os.MkdirAll(c.home.clones(), 0o700); err != nil {
		return err
	}
	err := atomicfile.Commit(dir, c.Path())
	if errors.Is(err, os.ErrExist) {
		return nil
	}
	return err
}

// Lock keeps other commands from the clone until the file is closed. Every operation on a clone holds it.
// It fails with os.ErrNotExist if there is no clone.
func (c Clone) Lock(ctx context.Context, timeout time.Duration) (*os.File, error) {
	const cancelCheckInterval = 100 * time.Millisecond
	deadline := time.Now().Add(timeout)
	for time.Now().Before(deadline) {
		file, err := flock.Dir(c.Path(), flock.Exclusive, cancelCheckInterval)
		if !errors.Is(err, flock.ErrLocked) {
			return file, err
		}
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
	}
	return nil, fmt.Errorf("another command is at work on the clone of %s", c.Name)
}

// Locked reports whether a command holds the clone's lock.
func (c Clone) Locked() bool { return flock.IsHeld(c.Path()) }

// LockWatch makes the caller the only command that waits for the guest's changes, until the file is closed.
// It returns nil if another command is waiting for them.
func (c Clone) LockWatch() *os.File {
	file, _ := flock.File(c.Path("watch.lock"), flock.Exclusive, 0)
	return file
}

// Remove deletes the clone's directory, all at once as far as other commands can tell.
func (c Clone) Remove() error { return c.home.remove(c.Path()) }
