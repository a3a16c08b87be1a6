package store

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"quoll/internal/vmdir"
)

// A Folder is a directory of the state that has no record, or whose record need not be readable.
type Folder struct {
	Name, Path string
	home       *Home
}

// RescuedPrefix starts the name of a copy of what a guest had in a clone, and that could not come home as commits.
const RescuedPrefix = "rescued-"

func (h *Home) foldersIn(dir, prefix string) (found []Folder) {
	entries, _ := os.ReadDir(dir) // It is made with the first.
	for _, entry := range entries {
		if name, hasPrefix := strings.CutPrefix(entry.Name(), prefix); hasPrefix && entry.IsDir() {
			found = append(found, Folder{name, filepath.Join(dir, entry.Name()), h})
		}
	}
	return found
}

// TemplateFolders lists the templates, by key.
func (h *Home) TemplateFolders() []Folder { return h.foldersIn(h.templates(), "") }

// ReviewFolders lists the reviews, also those that cannot be read.
func (h *Home) ReviewFolders() []Folder { return h.foldersIn(h.reviews(), "") }

// RescuedFolders lists the copies that RescuedPrefix names.
func (h *Home) RescuedFolders() []Folder { return h.foldersIn(h.data, RescuedPrefix) }

// Remove deletes the folder, unless another command is at work on it.
func (f Folder) Remove() error {
	held, err := lock(f.Path, os.O_RDONLY, syscall.LOCK_EX, 0)
	if err != nil {
		return err
	}
	defer held.Close()
	return f.home.throwAway(f.Path)
}

// UsedUnder returns how much of the host's disk a directory takes. What cannot be read is not counted.
func UsedUnder(dir string) (bytes int64) {
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		var stat syscall.Stat_t
		if syscall.Lstat(path, &stat) == nil {
			bytes += stat.Blocks * 512
		}
		return nil
	})
	return bytes
}

// VMName returns the name of the VMs whose journal this is.
func (j Journal) VMName() string { return strings.TrimSuffix(filepath.Base(j.Path), ".jsonl") }

// Used returns how much of the host's disk its files take.
func (j Journal) Used() int64 {
	return Used(j.Path) + Used(j.Path+".1") + Used(j.Path+vmdir.KeptSuffix)
}

// Remove deletes its files.
func (j Journal) Remove() error {
	for _, suffix := range []string{vmdir.KeptSuffix + ".new", vmdir.KeptSuffix, ".1"} {
		if err := os.Remove(j.Path + suffix); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	return os.Remove(j.Path)
}
