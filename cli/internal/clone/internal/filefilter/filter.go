// Package filefilter decides which of the user's files a guest gets. It follows --hide and --include, and withholds
// the untracked files that commonly hold keys. Names are relative to the top of a share, and separated by slashes.
package filefilter

import (
	"errors"
	"strings"
	"sync"

	"quoll/internal/policy/paths"
	"quoll/internal/tomlfile"
	"quoll/policies"
)

// builtInLists are those of policies/untracked.toml.
type builtInLists struct{ keys, samples, instructions paths.Globs }

var loadBuiltInLists = sync.OnceValues(func() (builtInLists, error) {
	var file struct {
		Version      int      `toml:"version"`
		Keys         []string `toml:"keys"`
		Samples      []string `toml:"samples"`
		Instructions []string `toml:"instructions"`
	}
	if _, err := tomlfile.Decode("policies/untracked.toml", policies.Untracked, &file); err != nil {
		return builtInLists{}, err
	}
	keys, keysErr := paths.ParseGlobs(file.Keys...)
	samples, samplesErr := paths.ParseGlobs(file.Samples...)
	instructions, instructionsErr := paths.ParseGlobs(file.Instructions...)
	return builtInLists{keys, samples, instructions}, errors.Join(keysErr, samplesErr, instructionsErr)
})

// Filter has the built-in lists and one share's globs.
type Filter struct {
	builtInLists
	hide, include paths.Globs
}

// New returns the filter for a share's --hide and --include globs.
func New(hide, include []string) (Filter, error) {
	lists, listsErr := loadBuiltInLists()
	hideGlobs, hideErr := paths.ParseGlobs(hide...)
	includeGlobs, includeErr := paths.ParseGlobs(include...)
	return Filter{lists, hideGlobs, includeGlobs}, errors.Join(listsErr, hideErr, includeErr)
}

// HidesAny reports whether there is a --hide glob.
func (f Filter) HidesAny() bool { return len(f.hide) > 0 }

// IncludesAny reports whether there is an --include glob.
func (f Filter) IncludesAny() bool { return len(f.include) > 0 }

// Hides reports whether --hide matches a file or a directory above it.
func (f Filter) Hides(name string) bool { return f.hide.Cover(strings.Split(name, "/")) }

// Includes reports whether --include matches a file or a directory above it.
func (f Filter) Includes(name string) bool { return f.include.Cover(strings.Split(name, "/")) }

// Withholds reports whether an untracked file stays out only because it commonly holds keys.
func (f Filter) Withholds(name string) bool {
	names := strings.Split(name, "/")
	return f.keys.Match(names) && !f.samples.Match(names) && !f.Includes(name) && !f.Hides(name)
}

// Takes reports whether an untracked file goes into a clone. ignored says that git ignores it.
func (f Filter) Takes(name string, ignored bool) bool {
	if f.Hides(name) || f.Withholds(name) {
		return false
	}
	return !ignored || f.Includes(name) || f.instructions.Match(strings.Split(name, "/"))
}
