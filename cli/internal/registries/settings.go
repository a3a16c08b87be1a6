// Package registries finds out where package managers fetch from, and points a guest's at the user's mirrors.
//
// It reads the user's and the system's settings, and nothing in a project, since a guest may have written that.
// What an image's own tool says is a guest's answer too, and is checked as one.
package registries

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"gopkg.in/ini.v1"

	"quoll/cli/internal/config"
	"quoll/cli/internal/hosttool"
	"quoll/internal/readfile"
)

// Host is where the user's settings are read from.
type Host struct {
	// State is Quoll's own directory, which is never shared, wherever it lies.
	State string

	// Projects are directories in which nothing is read or run.
	Projects hosttool.Projects

	// Root is where the system's files are. It may be left unset.
	Root string
}

// Settings are what the user has told one package manager, outside any project.
type Settings struct {
	// Mirrors are the settings that the guest's tool gets too.
	Mirrors []config.Mirror

	// FileURLs are where those mirrors keep their files, if that is elsewhere.
	FileURLs []string

	// Unset are the kinds of registry that the user has left to the tool's default.
	Unset []Kind

	// Warnings name the tokens that cannot be used.
	Warnings []string

	tokens map[string]string // by config.Mirror.SecretName
}

// manager is what Quoll knows about one package manager.
type manager struct {
	// read returns the user's settings.
	read func(Host) (Settings, error)

	// defaults returns the URLs that the host's own copy of the tool has for a kind of registry.
	defaults func(Host, Kind) ([]string, error)

	// script prints, in a guest with no network, a line "KIND URL" for each registry that the tool would use.
	script string

	// configure points a guest's tool at the mirrors.
	configure func(*GuestConfig, []guestMirror)
}

var managers = map[string]manager{
	"npm":   {Host.readNPM, Host.npmDefaults, npmScript, configureNPM},
	"pip":   {Host.readPip, Host.pipDefaults, pipScript, configurePip},
	"go":    {Host.readGo, Host.goDefaults, goScript, configureGo},
	"cargo": {Host.readCargo, Host.cargoDefaults, cargoScript, configureCargo},
	"apt":   {Host.readApt, Host.aptDefaults, aptScript, nil},
}

// Tools returns the names of the package managers, in order.
func Tools() []string { return slices.Sorted(maps.Keys(managers)) }

// Settings reads the user's settings for one of the Tools.
func (h Host) Settings(tool string) (Settings, error) { return managers[tool].read(h) }

// Defaults returns the URLs that the host's own copy of a tool has for some kinds of registry.
// There are none if the host lacks the tool.
func (h Host) Defaults(tool string, kinds []Kind) ([]string, error) {
	var all []string
	for _, kind := range kinds {
		urls, err := managers[tool].defaults(h, kind)
		if err != nil {
			return nil, err
		}
		all = append(all, urls...)
	}
	return all, nil
}

// Read reads a settings file. It returns nothing for one that does not exist, and refuses one that a guest could
// have written.
func (h Host) Read(path string) ([]byte, error) {
	data, err := readfile.FileOrPipe(path, readfile.MaxSettings)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	target, _ := filepath.EvalSymlinks(path) // A pipe has none.
	isInState := target == path && filepath.Dir(path) == h.State
	if project := h.Projects.Holding(path); project != "" && !isInState {
		return nil, fmt.Errorf("will not take grants from %s, since a guest could write in %s", path, project)
	}
	return data, err
}

func (h Host) systemPath(path string) string { return filepath.Join(cmp.Or(h.Root, "/"), path) }

func (h Host) ask(tool string, args ...string) []string {
	return strings.Fields(h.Projects.Output(tool, args...))
}

func homePath(path string) string { return filepath.Join(cmp.Or(os.Getenv("HOME"), "/"), path) }

func configPath(path string) string {
	directory, _ := os.UserConfigDir() // With no HOME there is none.
	return filepath.Join(cmp.Or(directory, "/"), path)
}

var topLevel = []string{ini.DefaultSection}

// readINI reads files in order, each overriding the last. It takes the given sections, in their order.
func (h Host) readINI(delimiters string, sections []string, paths ...string) (map[string]string, error) {
	options := ini.LoadOptions{
		KeyValueDelimiters:         delimiters,
		AllowPythonMultilineValues: len(sections) > 1,
		SkipUnrecognizableLines:    true,
		SpaceBeforeInlineComment:   true,
	}
	values := map[string]string{}
	for _, path := range paths {
		data, err := h.Read(path)
		if err != nil {
			return nil, err
		}
		file, err := ini.LoadSources(options, data)
		if err != nil {
			return nil, malformed(path)
		}
		for _, section := range sections {
			for key, value := range file.Section(section).KeysHash() {
				values[normalKey(key)] = value
			}
		}
	}
	return values, nil
}

// malformed returns the error for a settings file that cannot be parsed.
// It leaves out the parser's own error, which would quote the file, and with it a token.
func malformed(path string) error { return fmt.Errorf("%s is malformed", path) }

// normalKey gives a setting the spelling under which readINI returns it.
func normalKey(key string) string { return strings.ReplaceAll(strings.ToLower(key), "_", "-") }
