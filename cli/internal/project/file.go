// Package project reads the settings file and the .git link of the directory that an agent works in.
// The agent can write there, so nothing in it is trusted.
package project

import (
	"cmp"
	_ "embed"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"quoll/cli/internal/config"
	"quoll/cli/internal/config/setting"
	"quoll/internal/hint"
	"quoll/internal/readfile"
)

// FileName is the name of a project's settings file.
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

// Read returns empty settings if the directory has no such file. An agent's VM runs no command of its own.
func Read(dir string) (Settings, error) {
	path := filepath.Join(dir, FileName)
	data, err := readfile.Regular(path, readfile.MaxSettings)
	if errors.Is(err, os.ErrNotExist) {
		return Settings{}, nil
	}
	if err != nil {
		return Settings{}, err
	}
	layer, err := config.ParseFile(path, data)
	if err != nil {
		return Settings{}, err
	}
	delete(layer.Values, config.KeyCommand)
	delete(layer.Values, config.KeyEntrypoint)
	layer.Untrusted = true
	part, err := layer.Part()
	return Settings{Spec: part, typedEnv: layer.Values[config.KeyEnv]}, err
}

// Items are what the user agrees to. Settings with the same items give a guest the same.
func (s Settings) Items() []setting.Item {
	s.Env = s.typedEnv
	return config.Settings.Items(s.Spec)
}

// Compare has a line for each item that has come or gone. Either may widen: what is no longer hidden can be read.
func Compare(agreed, now []setting.Item) []string {
	var changes []string
	for _, item := range now {
		if !slices.Contains(agreed, item) {
			changes = append(changes, "+ "+config.Settings.Describe(item))
		}
	}
	for _, item := range agreed {
		if !slices.Contains(now, item) {
			changes = append(changes, "- "+config.Settings.Describe(item)+" (no longer)")
		}
	}
	return changes
}

// WriteTemplate writes the Template in a directory that has no project file yet.
func WriteTemplate(dir string) error {
	path := filepath.Join(dir, FileName)
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if errors.Is(err, os.ErrExist) {
		return hint.New("there is a "+FileName+" here already", "edit it, and then run `quoll trust`")
	}
	if err != nil {
		return err
	}
	_, writeErr := file.Write(Template)
	closeErr := file.Close()
	if err := cmp.Or(writeErr, closeErr); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
