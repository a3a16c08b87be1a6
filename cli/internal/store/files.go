package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"quoll/internal/readfile"
)

// scratchPrefix starts the name of whatever is being made or removed. Its maker holds its lock.
const scratchPrefix = ".scratch-"

// maxRecord bounds a JSON record. The largest is the journal of an apply, which lists its files.
const maxRecord = 1 << 30

var errLocked = errors.New("in use")

// lock opens path and locks it, waiting for up to patience. Closing the file unlocks it.
// On NFS, an exclusive lock on anything but a directory needs a flag that opens it for writing.
func lock(path string, flag, how int, patience time.Duration) (*os.File, error) {
	file, err := os.OpenFile(path, flag, 0o600)
	if err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(patience); ; time.Sleep(5 * time.Millisecond) {
		if err = syscall.Flock(int(file.Fd()), how|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
			if err = errLocked; time.Now().Before(deadline) {
				continue
			}
		}
		if err == nil && !stillAt(file, path) {
			err = os.ErrNotExist // It was removed while we waited.
		}
		if err != nil {
			_ = file.Close()
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		return file, nil
	}
}

func stillAt(file *os.File, path string) bool {
	held, heldErr := file.Stat()
	named, namedErr := os.Stat(path)
	return heldErr == nil && namedErr == nil && os.SameFile(held, named)
}

func locked(path string) bool {
	file, err := lock(path, os.O_RDONLY, syscall.LOCK_SH, 0)
	_ = file.Close()
	return errors.Is(err, errLocked)
}

// scratch makes a locked folder in which to build something before renaming it into place.
func (h *Home) scratch() (*os.File, error) {
	for {
		path, err := os.MkdirTemp(h.vms(), scratchPrefix)
		if err != nil {
			return nil, err
		}
		// A sweep may take the folder before we have locked it.
		if folder, err := lock(path, os.O_RDONLY, syscall.LOCK_EX, time.Minute); !errors.Is(err, os.ErrNotExist) {
			return folder, err
		}
	}
}

func discard(scratch *os.File) {
	_ = removeAll(scratch.Name()) // What is left, the next command sweeps.
	_ = scratch.Close()
}

// throwAway deletes a file or folder, all at once as far as other commands can tell, and then the disks that only it used.
func (h *Home) throwAway(path string) error {
	bin, err := h.scratch()
	if err == nil {
		defer discard(bin)
		err = os.Rename(path, filepath.Join(bin.Name(), "old"))
	}
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		err = removeAll(path) // The host's disk may be full, and this is how room is made.
	}
	if err == nil {
		err = syncFolder(filepath.Dir(path)) // Before a disk goes, or a power cut could bring back what needs it.
		h.collect()
	}
	return err
}

// Save replaces path with value as JSON, whole or not at all.
func Save[T any](h *Home, path string, value T) error {
	return h.Replace(path, func(file *os.File) error { return encode(file, value) })
}

// Replace makes path a file that only the user can read, whole or not at all.
func (h *Home) Replace(path string, write func(*os.File) error) error {
	folder, err := h.scratch()
	if err != nil {
		return err
	}
	defer discard(folder)
	err = writeAndCommit(filepath.Join(folder.Name(), "new"), path, write)
	if errors.Is(err, syscall.EXDEV) {
		err = writeAndCommit(filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".new"), path, write)
	}
	return err
}

func writeAndCommit(draft, path string, write func(*os.File) error) error {
	file, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := write(file); err != nil {
		return err
	}
	return commit(file, path)
}

func encode[T any](file *os.File, value T) error {
	encoder := json.NewEncoder(file)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// commit gives a finished file or folder its name, so that both outlast a power cut.
func commit(file *os.File, path string) error {
	if err := file.Sync(); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	return syncFolder(filepath.Dir(path))
}

func syncFolder(path string) error {
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	defer folder.Close()
	return folder.Sync()
}

func tooNew(path string, found, known int) error {
	return fmt.Errorf("%s has format %d, and this release reads %d; upgrade Quoll", path, found, known)
}

// Load reads a JSON file of up to the given version, and refuses any other.
func Load[T any](path string, version int) (value T, err error) {
	data, err := readfile.Regular(path, maxRecord)
	if err != nil {
		return value, err
	}
	var heading struct{ Version int }
	if err := json.Unmarshal(data, &heading); err != nil {
		return value, fmt.Errorf("%s is damaged: %w", path, err)
	}
	if heading.Version < 1 || heading.Version > version {
		return value, tooNew(path, heading.Version, version)
	}
	if err := json.Unmarshal(data, &value); err != nil {
		return value, fmt.Errorf("%s is damaged: %w", path, err)
	}
	return value, nil
}

func loadAll[T any](folder string, version int) ([]T, error) {
	entries, err := os.ReadDir(folder)
	values, errs := []T{}, []error{err}
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".json" {
			value, err := Load[T](filepath.Join(folder, entry.Name()), version)
			if errs = append(errs, err); err == nil {
				values = append(values, value)
			}
		}
	}
	return values, errors.Join(errs...)
}
