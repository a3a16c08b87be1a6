// Package project reads the folder that an agent works in. The agent can write there, so nothing in it is trusted.
package project

import (
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"quoll/cli/internal/spec"
)

// FileName is the project's settings, and maxFile bounds each file that is read.
const FileName, maxFile = "quoll.toml", 1 << 20

// Template is a project file that sets nothing.
//
//go:embed quoll.toml
var Template []byte

// read refuses what could block or never end.
func read(path string) ([]byte, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() > maxFile {
		return nil, fmt.Errorf("%s is not a file of up to %s", path, spec.Size(maxFile))
	}
	return io.ReadAll(io.LimitReader(file, maxFile))
}

// Settings are what a project file comes to now, with its links followed and the files that it names read.
type Settings struct {
	spec.Spec
	// typedEnv keeps the values of the user's variables off the screen, and shows one that has none yet.
	typedEnv []string
}

// Read returns empty settings if the folder has no such file. An agent's VM runs no command of its own.
func Read(folder string) (Settings, error) {
	path := filepath.Join(folder, FileName)
	data, err := read(path)
	if errors.Is(err, os.ErrNotExist) {
		return Settings{}, nil
	} else if err != nil {
		return Settings{}, err
	}
	layer, err := spec.ParseFile(path, data)
	if err != nil {
		return Settings{}, err
	}
	layer.Command, layer.Entrypoint = nil, nil
	part, err := layer.Untrusted().Part()
	return Settings{part, layer.Env}, err
}

// Lines are what the user agrees to. Settings with the same lines give a guest the same.
func (s Settings) Lines() []string {
	s.Env = s.typedEnv
	return s.Spec.Lines()
}

// Compare has a line for each that has come or gone. Either may widen: what is no longer hidden can be read.
func Compare(agreed, now []string) (changes []string) {
	for _, line := range now {
		if !slices.Contains(agreed, line) {
			changes = append(changes, "+ "+line)
		}
	}
	for _, line := range agreed {
		if !slices.Contains(now, line) {
			changes = append(changes, "- "+line+" (no longer)")
		}
	}
	return changes
}
