// Package project reads the folder that an agent works in. The agent can write there, so nothing in it is trusted.
package project

import (
	_ "embed"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"quoll/cli/internal/config"
	"quoll/internal/readfile"
)

// FileName is the project's settings.
const FileName = "quoll.toml"

// Template is a project file that sets nothing.
//
//go:embed quoll.toml
var Template []byte

// Settings are what a project file comes to now, with its links followed and the files that it names read.
type Settings struct {
	config.Spec
	// typedEnv keeps the values of the user's variables off the screen, and shows one that has none yet.
	typedEnv []string
}

// Read returns empty settings if the folder has no such file. An agent's VM runs no command of its own.
func Read(folder string) (Settings, error) {
	path := filepath.Join(folder, FileName)
	data, err := readfile.Regular(path, readfile.MaxSettings)
	if errors.Is(err, os.ErrNotExist) {
		return Settings{}, nil
	} else if err != nil {
		return Settings{}, err
	}
	layer, err := config.ParseFile(path, data)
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
