// Package store keeps VMs, images, kernels, volumes, secrets and journals on disk.
//
// Every file has a version and is replaced whole. Whether something is in use is judged by locks,
// which the kernel drops when their holder dies, and never by a recorded pid.
package store

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
)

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
	return OpenAt(data, state)
}

// OpenAt is Open, with the two folders that Places returned.
func OpenAt(data, state string) (*Home, error) {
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
func (h *Home) volumes() string  { return filepath.Join(h.data, "volumes") }
func (h *Home) trusted() string  { return filepath.Join(h.data, "trusted") }
func (h *Home) secrets() string  { return filepath.Join(h.data, "secrets") }
func (h *Home) journals() string { return filepath.Join(h.state, "journals") }

// Folders lists what no guest may ever see.
func (h *Home) Folders() []string {
	return []string{h.vms(), h.images(), h.volumes(), h.secrets(), h.reviews(), h.clones(), h.templates(), h.trusted(), h.journals()}
}

// DataFolder holds all those but the last.
func (h *Home) DataFolder() string { return h.data }

// Places returns the folders of the data and of the journals.
func (h *Home) Places() (data, state string) { return h.data, h.state }

// ConfigPath is where the user keeps a file of their own, which Quoll only reads.
func (h *Home) ConfigPath(name string) string {
	if os.Getenv("QUOLL_HOME") != "" {
		return filepath.Join(h.data, name)
	}
	folder := os.Getenv("XDG_CONFIG_HOME")
	if !filepath.IsAbs(folder) {
		folder = filepath.Join(cmp.Or(os.Getenv("HOME"), "/"), ".config")
	}
	return filepath.Join(folder, "quoll", name)
}

// NotePath is where to keep a note about this host. Losing one costs only time.
func (h *Home) NotePath(name string) string { return filepath.Join(h.state, name) }

// Sweep removes what commands that were killed, and `quoll run` VMs that have ended, have left.
func (h *Home) Sweep() error {
	entries, err := os.ReadDir(h.vms())
	collect := sync.OnceFunc(h.collect)
	for _, entry := range entries {
		vm := h.at(entry.Name())
		scratch := strings.HasPrefix(vm.Name, scratchPrefix)
		if !scratch && !vm.disposable() {
			continue
		}
		if folder, err := lock(vm.Folder, os.O_RDONLY, syscall.LOCK_EX, 0); err == nil {
			if scratch {
				collect() // First, since the folder is the only sign that a disk may have been left too.
			}
			if scratch || vm.disposable() {
				_ = removeAll(vm.Folder)
			}
			_ = folder.Close()
		}
	}
	return err
}
