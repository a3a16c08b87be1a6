// Package store keeps VMs, images, secrets and journals on disk.
//
// Every file has a version and is replaced whole. Whether something is in use is judged by locks,
// which the kernel drops when their holder dies, and never by a recorded pid.
package store

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// scratchPrefix starts the name of whatever is being made or removed. Its maker holds its lock.
const scratchPrefix = ".scratch-"

// A Home is one user's state.
type Home struct {
	data  string // what the user would miss
	state string // journals, and notes about this host
}

// Open finds the state under QUOLL_HOME, or else in the XDG folders, and sweeps up after crashes.
func Open() (*Home, error) {
	data, dataErr := locate("XDG_DATA_HOME", ".local/share")
	state, stateErr := locate("XDG_STATE_HOME", ".local/state")
	if dataErr != nil || stateErr != nil {
		return nil, fmt.Errorf("no place for Quoll's state: %w\nhint: set QUOLL_HOME to a folder that you can write", errors.Join(dataErr, stateErr))
	}
	h := &Home{data, state}
	for _, folder := range []string{h.vms(), h.disks(), h.images(), h.secrets(), h.reviews(), h.journals()} {
		if err := os.MkdirAll(folder, 0o700); err != nil {
			return nil, err
		}
	}
	return h, h.Sweep()
}

func locate(variable, underHome string) (folder string, err error) {
	if folder = os.Getenv("QUOLL_HOME"); folder != "" {
		folder, err = filepath.Abs(folder)
	} else if folder = os.Getenv(variable); filepath.IsAbs(folder) {
		folder = filepath.Join(folder, "quoll")
	} else {
		folder, err = os.UserHomeDir()
		folder = filepath.Join(folder, underHome, "quoll")
	}
	if err == nil {
		err = os.MkdirAll(folder, 0o700)
	}
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(folder)
}

func (h *Home) vms() string      { return filepath.Join(h.data, "vms") }
func (h *Home) images() string   { return filepath.Join(h.data, "images") }
func (h *Home) disks() string    { return filepath.Join(h.data, "images", "disks") }
func (h *Home) secrets() string  { return filepath.Join(h.data, "secrets") }
func (h *Home) journals() string { return filepath.Join(h.state, "journals") }

// Folders lists what no guest may ever see.
func (h *Home) Folders() []string {
	return []string{h.vms(), h.images(), h.secrets(), h.reviews(), h.journals()}
}

// DataFolder holds all those but the last.
func (h *Home) DataFolder() string { return h.data }

// PresetsPath is the user's own file of presets, which Quoll only reads.
func (h *Home) PresetsPath() string {
	if os.Getenv("QUOLL_HOME") != "" {
		return filepath.Join(h.data, "presets.toml")
	}
	folder := os.Getenv("XDG_CONFIG_HOME")
	if !filepath.IsAbs(folder) {
		folder = filepath.Join(cmp.Or(os.Getenv("HOME"), "/"), ".config")
	}
	return filepath.Join(folder, "quoll", "presets.toml")
}

// NotePath is where to keep a note about this host. Losing one costs only time.
func (h *Home) NotePath(name string) string { return filepath.Join(h.state, name) }

var errLocked = errors.New("in use")

// lock opens path and locks it, waiting for up to patience. Closing the file unlocks it.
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

// throwAway deletes a folder, all at once as far as other commands can tell.
func (h *Home) throwAway(folder string) error {
	bin, err := h.scratch()
	if err != nil {
		return removeAll(folder) // The host's disk may be full, and this is how room is made.
	}
	defer discard(bin)
	return os.Rename(folder, filepath.Join(bin.Name(), "old"))
}

// Sweep removes what commands that were killed, and `quoll run` VMs that have ended, have left.
func (h *Home) Sweep() error {
	entries, err := os.ReadDir(h.vms())
	for _, entry := range entries {
		vm := h.at(entry.Name())
		if !strings.HasPrefix(vm.Name, scratchPrefix) && !vm.disposable() {
			continue
		}
		if folder, err := lock(vm.Folder, os.O_RDONLY, syscall.LOCK_EX, 0); err == nil {
			if strings.HasPrefix(vm.Name, scratchPrefix) || vm.disposable() {
				_ = removeAll(vm.Folder)
			}
			_ = folder.Close()
		}
	}
	h.expireJournals()
	return err
}

// save replaces path with value as JSON, whole or not at all.
func save[T any](h *Home, path string, value T) error {
	folder, err := h.scratch()
	if err != nil {
		return err
	}
	defer discard(folder)
	file, err := os.OpenFile(filepath.Join(folder.Name(), "new"), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := encode(file, value); err != nil {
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
	parent, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer parent.Close()
	return parent.Sync()
}

// load reads a JSON file of up to the given version, and refuses any other.
func load[T any](path string, version int) (value T, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return value, err
	}
	var heading struct{ Version int }
	if err := json.Unmarshal(data, &heading); err != nil {
		return value, fmt.Errorf("%s is damaged: %w", path, err)
	}
	if heading.Version < 1 || heading.Version > version {
		return value, fmt.Errorf("%s has format %d, and this release reads %d; upgrade Quoll", path, heading.Version, version)
	}
	if err := json.Unmarshal(data, &value); err != nil {
		return value, fmt.Errorf("%s is damaged: %w", path, err)
	}
	return value, nil
}
