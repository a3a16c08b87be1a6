package store

import (
	"os"
	"path/filepath"
	"strings"

	"quoll/cli/internal/store/flock"
)

// A Dir is a directory of the state that can be listed and removed without reading a record.
type Dir struct {
	Name, Path string
	home       *Home
}

// RescuedPrefix starts the name of a directory that has a copy of a guest's clone, made when its work could not be
// brought out as commits.
const RescuedPrefix = "rescued-"

// subdirs lists the directories whose names have a prefix. The prefix is left out of each one's Name.
func (h *Home) subdirs(parent, prefix string) []Dir {
	entries, _ := os.ReadDir(parent) // It may not have been made yet.
	var dirs []Dir
	for _, entry := range entries {
		if name, hasPrefix := strings.CutPrefix(entry.Name(), prefix); hasPrefix && entry.IsDir() {
			dirs = append(dirs, Dir{Name: name, Path: filepath.Join(parent, entry.Name()), home: h})
		}
	}
	return dirs
}

// TemplateDirs lists the templates, by key.
func (h *Home) TemplateDirs() []Dir { return h.subdirs(h.templates(), "") }

// ReviewDirs lists the reviews, including those that cannot be read.
func (h *Home) ReviewDirs() []Dir { return h.subdirs(h.reviews(), "") }

// RescuedDirs lists the copies that RescuedPrefix names.
func (h *Home) RescuedDirs() []Dir { return h.subdirs(h.data, RescuedPrefix) }

// Remove deletes the directory, unless another command has locked it.
func (f Dir) Remove() error {
	lock, err := flock.Dir(f.Path, flock.Exclusive, 0)
	if err != nil {
		return err
	}
	defer lock.Close()
	return f.home.remove(f.Path)
}
