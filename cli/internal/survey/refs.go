package survey

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"quoll/internal/git"
	"quoll/internal/readfile"
)

// This file keeps the files in which a repository has its refs and its index. They are the guest's to
// write, so they are copied unread, and only a jailed git parses them.

// maxRefBytes bounds those files, in one survey.
const maxRefBytes = 256 << 20

// refFile matches them, by their paths in a git directory.
var refFile = regexp.MustCompile(`^(HEAD|index|sharedindex\.\w+|packed-refs|logs/refs/stash|(refs|reftable)/.+)$`)

// refFiles are the contents of those files, or else why they could not be read.
type refFiles struct {
	contents map[string][]byte
	sha256   bool
	err      error
}

var sha256Setting = regexp.MustCompile(`(?i)objectformat\s*=\s*sha256`)

func (s Survey) isRepository(dir string) bool {
	head, hasHead := s.files[path.Join(dir, "HEAD")]
	return hasHead && !head.mode.IsDir() && s.files[path.Join(dir, "objects")].mode.IsDir()
}

func (s Survey) readRepositories() {
	root, err := os.OpenRoot(s.folder)
	if err != nil {
		return // Then the survey has no files either.
	}
	defer root.Close()
	room := int64(maxRefBytes)
	read := func(name string) ([]byte, error) {
		file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		data, err := readfile.All(file, name, room)
		if _, over := errors.AsType[*readfile.TooLargeError](err); over {
			return nil, fmt.Errorf("its refs and its index take over %d MiB", maxRefBytes>>20)
		}
		room -= int64(len(data))
		return data, err
	}
	for name := range s.files {
		if dir := path.Dir(name); path.Base(name) == "HEAD" && s.isRepository(dir) {
			config, _ := read(path.Join(dir, "config")) // Without it, git's defaults hold.
			s.repositories[dir] = refFiles{contents: map[string][]byte{}, sha256: sha256Setting.Match(config)}
		}
	}
	for name, state := range s.files {
		dir := s.repositoryOf(name, s)
		if inside := within(dir, name); dir != "" && state.mode.IsRegular() && refFile.MatchString(inside) {
			files := s.repositories[dir]
			data, err := read(name)
			files.contents[inside] = data
			if err != nil {
				files.err = err
			}
			s.repositories[dir] = files
		}
	}
}

// within returns a path as it is named in its git directory.
func within(dir, name string) string { return strings.TrimPrefix(name, dir+"/") }

func (f refFiles) differ(other refFiles, name string) bool {
	return !bytes.Equal(f.contents[name], other.contents[name])
}

// writeTo makes an empty directory a repository with those files, and no objects.
func (f refFiles) writeTo(dir string) error {
	config := "[core]\n\trepositoryformatversion = 1\n\tbare = true\n[extensions]\n"
	if f.sha256 {
		config += "\tobjectformat = sha256\n"
	}
	if _, isReftable := f.contents["reftable/tables.list"]; isReftable {
		config += "\trefstorage = reftable\n"
	}
	if f.err != nil {
		return f.err
	}
	for _, name := range []string{"objects", "refs"} {
		if err := os.MkdirAll(filepath.Join(dir, name), 0o700); err != nil {
			return err
		}
	}
	for name, data := range f.contents {
		if err := os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
			return err
		}
	}
	return os.WriteFile(filepath.Join(dir, "config"), []byte(config), 0o600)
}

// A GitReader lets a survey read the refs that it has copied, with a jailed git.
type GitReader struct {
	// Scratch is an empty directory, with no link in its path.
	Scratch string
	// Open returns a git that can write one repository, and read the objects of another.
	Open func(repository, objects string) (git.Git, error)
}

func (r GitReader) open(files refFiles, objects string) (git.Git, error) {
	dir, err := os.MkdirTemp(r.Scratch, "refs")
	if err != nil {
		return nil, err
	}
	if err := files.writeTo(dir); err != nil {
		return nil, err
	}
	return r.Open(dir, objects)
}
