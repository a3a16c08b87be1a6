// Package toolchain gives an agent's VM its project's own tools: the dev container, and the commands of `setup`.
//
// The agent can write all of those files. Each is read once, and counts only after the user has agreed to it.
package toolchain

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"quoll/cli/internal/clone"
	"quoll/cli/internal/config"
	"quoll/cli/internal/devcontainer"
	"quoll/cli/internal/dockerfile"
	"quoll/cli/internal/imagebuild"
	"quoll/cli/internal/report"
	"quoll/internal/hint"
	"quoll/internal/readfile"
)

// ErrNoDevContainer means that a project has no devcontainer.json.
var ErrNoDevContainer = errors.New("this folder has no .devcontainer/devcontainer.json or .devcontainer.json")

// FindDevContainer returns the path of a project's devcontainer.json, relative to its directory.
func FindDevContainer(dir string) (string, error) {
	for _, name := range []string{".devcontainer/devcontainer.json", ".devcontainer.json"} {
		if _, err := os.Lstat(filepath.Join(dir, name)); err == nil {
			return name, nil
		}
	}
	found, _ := fs.Glob(os.DirFS(dir), ".devcontainer/*/devcontainer.json") // The pattern is sound.
	switch len(found) {
	case 0:
		return "", ErrNoDevContainer
	case 1:
		return found[0], nil
	default:
		return "", hint.New(report.Escape("there are several dev containers: "+report.Names(found)),
			"make .devcontainer.json a symbolic link to the one that you want")
	}
}

// A Source is a project's dev container as it was read, before anything has been fetched.
type Source struct {
	devcontainer.File

	// name is the file's path from dir. top is the repository that dir is in, or else dir. No path may leave it.
	name, dir, top string

	// configDir is where the file's own paths start.
	configDir string

	// dockerfile and context are those of a build. With an image and features, the Dockerfile is one FROM.
	dockerfile dockerfile.File
	context    imagebuild.Tree

	// localFeatures have their directories, by their paths from configDir.
	localFeatures map[string]string
}

// ReadSource reads the dev container of a project's directory, whose path has no link in it.
func ReadSource(dir string) (*Source, error) {
	name, err := FindDevContainer(dir)
	if err != nil {
		return nil, err
	}
	top, _ := clone.Find(dir) // It may be in no repository.
	s := &Source{name: name, dir: dir, top: cmp.Or(top, dir), configDir: dir}
	if err := s.read(); err != nil {
		return nil, fmt.Errorf("%s: %w", report.Escape(name), err)
	}
	return s, nil
}

func (s *Source) read() error {
	file, data, err := s.readFile(s.name, devcontainer.MaxSize)
	if err != nil {
		return err
	}
	s.configDir = filepath.Dir(file)
	if s.File, err = devcontainer.Parse(data); err != nil {
		return err
	}
	if err := s.findLocalFeatures(); err != nil {
		return err
	}
	if s.Dockerfile == "" {
		return nil
	}
	paths := &devcontainer.Variables{Project: s.dir, ProjectName: filepath.Base(s.dir)}
	file, data, err = s.readFile(paths.Expand(s.Dockerfile), dockerfile.MaxSize)
	if err != nil {
		return err
	}
	if s.dockerfile, err = dockerfile.Parse(data); err != nil {
		return fmt.Errorf("%s: %w", s.Dockerfile, err)
	}
	if s.context.Dir, err = s.resolve(paths.Expand(s.Context)); err != nil {
		return err
	}
	s.context.Ignore, err = imagebuild.ReadIgnore(s.context.Dir, file)
	return err
}

func (s *Source) findLocalFeatures() error {
	s.localFeatures = map[string]string{}
	for id := range s.Features {
		if !strings.HasPrefix(id, ".") && !strings.HasPrefix(id, "/") {
			continue
		}
		if !filepath.IsLocal(id) {
			return fmt.Errorf("the feature %s must lie in the folder of this file", id)
		}
		dir, err := s.resolve(id)
		if err != nil {
			return err
		}
		s.localFeatures[path.Clean(id)] = dir
	}
	return nil
}

// resolve follows the links in a path that the file names, and refuses one that leaves the project.
func (s *Source) resolve(written string) (string, error) {
	full := written
	if !filepath.IsAbs(full) {
		full = filepath.Join(s.configDir, written)
	}
	resolved, err := filepath.EvalSymlinks(full)
	if err != nil {
		return "", err
	}
	_, inside := config.Within(s.top, resolved)
	//guard:devcontainer-paths
	if !inside {
		return "", fmt.Errorf("%s lies outside the project", written)
	}
	return resolved, nil
}

func (s *Source) readFile(written string, limit int64) (resolved string, data []byte, err error) {
	if resolved, err = s.resolve(written); err != nil {
		return "", nil, err
	}
	data, err = readfile.Regular(resolved, limit)
	return resolved, data, err
}

// variables returns those of a VM that has the project's directory at a path, and the variables that the user gave it.
func (s *Source) variables(inGuest string, given []string) *devcontainer.Variables {
	v := &devcontainer.Variables{
		Project:     inGuest,
		ProjectName: filepath.Base(s.dir),
		Workspace:   inGuest,
		ID:          s.id(),
		Given:       devcontainer.ByName(given),
	}
	if rest, inside := config.Within(s.mountPoint(), s.workspaceFolder()); inside {
		v.Workspace = path.Join(inGuest, rest)
	} else if s.WorkspaceFolder != "" {
		v.Workspace = s.workspaceFolder()
	}
	return v
}

func (s *Source) id() string { return fmt.Sprintf("%.4x", sha256.Sum256([]byte(s.dir))) }

// usualMountPoint is where the reference implementation has the project's directory.
func (s *Source) usualMountPoint() string {
	rest, _ := config.Within(filepath.Dir(s.top), s.dir)
	return path.Join("/workspaces", rest)
}

// guestPath expands a path that the file gives for the guest. It returns "" for one that is not absolute.
func (s *Source) guestPath(written string) string {
	v := &devcontainer.Variables{Project: s.dir, ProjectName: filepath.Base(s.dir)}
	if expanded := v.Expand(written); path.IsAbs(expanded) {
		return path.Clean(expanded)
	}
	return ""
}

func (s *Source) workspaceFolder() string { return s.guestPath(s.WorkspaceFolder) }

// mountPoint is where the file wants the project's directory.
func (s *Source) mountPoint() string {
	if _, inside := config.Within(s.usualMountPoint(), s.workspaceFolder()); inside && s.MountPoint == "" {
		return s.usualMountPoint()
	}
	return cmp.Or(s.guestPath(s.MountPoint), s.workspaceFolder(), s.usualMountPoint())
}

// placeForNewVM returns where a new VM gets the project's directory. A clone has all of the repository, so the path
// must leave room for that.
func (s *Source) placeForNewVM() string {
	wanted := s.mountPoint()
	rest, _ := config.Within(s.top, s.dir)
	top, fits := strings.CutSuffix(wanted, "/"+rest)
	if _, err := config.InPlace(cmp.Or(top, "/"), config.Clone); err != nil || !fits && rest != "." {
		return s.usualMountPoint()
	}
	return wanted
}
