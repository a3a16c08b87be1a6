package ownsetup

import (
	"bytes"
	"maps"
	"slices"

	"quoll/internal/bundle"
	"quoll/internal/settingsfile"
)

// This file merges the user's text with what the agent has written in the same file.

// mergeKeys returns the merged file, and the keys that are the user's.
func (f file) mergeKeys(old []byte) ([]byte, []string, error) {
	name := f.header.Name
	table, err := settingsfile.Parse(name, old)
	if err != nil {
		return nil, nil, err
	}
	users, err := settingsfile.Parse(name, bytes.ReplaceAll(f.contents, []byte(bundle.HomeMark), []byte(f.home)))
	if err != nil {
		return nil, nil, err
	}
	defaults, err := settingsfile.Parse(name, []byte(f.header.PAXRecords[bundle.DefaultsRecord]))
	if err != nil {
		return nil, nil, err
	}
	for _, key := range f.last.Keys {
		delete(table, key)
	}
	maps.Copy(table, users)
	settingsfile.AddDefaults(table, defaults)
	merged, err := settingsfile.Format(name, table)
	return merged, slices.Sorted(maps.Keys(users)), err
}

// replaceBlock puts a marked block first in a text, in the place of any earlier one.
func replaceBlock(text, block []byte, merge string) []byte {
	const first, last = "Quoll replaces this block at each start.", "The end of Quoll's block."
	begin, end := []byte("# "+first+"\n"), []byte("# "+last+"\n")
	if merge == bundle.MergeMarkdown {
		begin, end = []byte("<!-- "+first+" -->\n"), []byte("<!-- "+last+" -->\n")
	}
	before, rest, _ := bytes.Cut(text, begin)
	if i := bytes.LastIndex(rest, end); i >= 0 {
		text = slices.Concat(before, rest[i+len(end):])
	}
	if len(block) == 0 {
		return text
	}
	return slices.Concat(begin, bytes.TrimSuffix(block, []byte("\n")), []byte("\n"), end, text)
}
