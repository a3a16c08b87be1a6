package git

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
)

// The modes of a tree's entries.
const (
	ModeFile       = "100644"
	ModeExecutable = "100755"
	ModeLink       = "120000"
	ModeSubmodule  = "160000"
	ModeTree       = "040000"
)

// Entry is what a tree has at one path. The zero Entry means that it has nothing.
type Entry struct{ Mode, ID string }

// Exists reports whether the tree has anything at the path.
func (e Entry) Exists() bool { return e != Entry{} }

// IsFile reports whether the entry is a file or a link, which git writes to a working tree.
func (e Entry) IsFile() bool { return e.Mode != "" && e.Mode != ModeSubmodule && e.Mode != ModeTree }

// Entries maps paths to entries.
type Entries map[string]Entry

// Paths returns the paths in order.
func (e Entries) Paths() []string { return slices.Sorted(maps.Keys(e)) }

// Change is the difference between two trees at one path.
type Change struct {
	Path     string
	Old, New Entry

	// OldPath is set for a rename.
	OldPath string
}

// ChangesType reports whether the path turns from one of a file, a link and a submodule into another.
func (c Change) ChangesType() bool {
	const typeDigits = 3
	return c.Old.Exists() && c.New.Exists() && c.Old.Mode[:typeDigits] != c.New.Mode[:typeDigits]
}

// NewEntries returns what each changed path becomes.
func NewEntries(changes []Change) Entries {
	entries := make(Entries, len(changes))
	for _, change := range changes {
		entries[change.Path] = change.New
	}
	return entries
}

// Changes compares two trees. It finds no renames.
func (g Git) Changes(from, to string) ([]Change, error) {
	if from == to {
		return nil, nil
	}
	output, err := g.Pipe("", "diff-tree", "-r", "-z", "--no-renames", from, to)
	if err != nil {
		return nil, err
	}
	return ParseChanges(output)
}

// ParseChanges returns all that ReadChanges finds.
func ParseChanges(output string) ([]Change, error) {
	var changes []Change
	err := ReadChanges(strings.NewReader(output), func(c Change) error {
		changes = append(changes, c)
		return nil
	})
	return changes, err
}

// maxRecord is longer than any path that a file system takes.
const maxRecord = 64 << 10

// ReadChanges reads what `git diff-tree -z` prints. It skips the line that --stdin prints before each pair of trees.
func ReadChanges(output io.Reader, visit func(Change) error) error {
	records := bufio.NewReaderSize(output, maxRecord)
	for {
		first, err := records.Peek(1)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if first[0] != ':' {
			if _, err := records.ReadSlice('\n'); err != nil {
				return fmt.Errorf("reading git's list of changes: %w", err)
			}
			continue
		}
		change, err := readChange(records)
		if err != nil {
			return fmt.Errorf("reading git's list of changes: %w", err)
		}
		if err := visit(change); err != nil {
			return err
		}
	}
}

// readChange reads ":OLDMODE NEWMODE OLDID NEWID STATUS" and then one path, or two for a rename.
func readChange(records *bufio.Reader) (Change, error) {
	next := func() (string, error) {
		record, err := records.ReadSlice(0)
		if errors.Is(err, bufio.ErrBufferFull) {
			return "", fmt.Errorf("a path is over %d bytes long", maxRecord)
		}
		return strings.TrimSuffix(string(record), "\x00"), err
	}
	head, err := next()
	if err != nil {
		return Change{}, err
	}
	fields := strings.Fields(head[1:])
	if len(fields) != 5 || !IsID(fields[2]) || !IsID(fields[3]) {
		return Change{}, fmt.Errorf("unexpected record %.100q", head)
	}
	change := Change{Old: newEntry(fields[0], fields[2]), New: newEntry(fields[1], fields[3])}
	if fields[4][0] == 'R' {
		if change.OldPath, err = next(); err != nil {
			return Change{}, err
		}
	}
	change.Path, err = next()
	return change, err
}

func newEntry(mode, id string) Entry {
	if mode == "000000" {
		return Entry{}
	}
	return Entry{mode, id}
}

// List returns the files and submodules of a tree, or those at or under some paths.
func (g Git) List(tree string, paths ...string) (Entries, error) {
	records, err := g.Fields(append([]string{"ls-tree", "-r", "-z", tree, "--"}, paths...)...)
	return parseEntries(records, 2), err
}

// parseEntries reads records that have three fields, a tab and a path. The mode is the first field.
func parseEntries(records []string, idField int) Entries {
	entries := make(Entries, len(records))
	for _, record := range records {
		head, path, _ := strings.Cut(record, "\t")
		if fields := strings.Fields(head); len(fields) == 3 {
			entries[path] = Entry{fields[0], fields[idField]}
		}
	}
	return entries
}

// editScript has `git fast-import` load a tree into a commit, edit it, and print the new tree's id.
// Because of the reset, no ref is written for that commit.
const editScript = `commit refs/quoll/edit
committer %s
data 0
M 040000 %s ""
%s%sls ""

reset refs/quoll/edit
`

// Edit returns a tree with some entries replaced, and those that are zero removed. Only the trees above them are read.
func (g Git) Edit(tree string, edits Entries) (string, error) {
	if len(edits) == 0 {
		return tree, nil
	}
	var removals, additions strings.Builder
	for _, path := range edits.Paths() {
		if entry := edits[path]; !entry.Exists() {
			fmt.Fprintf(&removals, "D %s\n", Quote(path))
		} else {
			fmt.Fprintf(&additions, "M %s %s %s\n", entry.Mode, entry.ID, Quote(path))
		}
	}
	script := fmt.Sprintf(editScript, NoAuthor, tree, &removals, &additions)
	output, err := g.Pipe(script, "fast-import", "--quiet", "--depth=0")
	if err != nil {
		return "", err
	}
	fields := strings.Fields(output)
	if len(fields) < 3 || !IsID(fields[2]) {
		return "", fmt.Errorf("git fast-import printed %.100q", output)
	}
	return fields[2], nil
}

// Quote writes any path as a C string.
func Quote(path string) string {
	quoted := []byte{'"'}
	for _, b := range []byte(path) {
		if b < ' ' || b >= 0x7f || b == '"' || b == '\\' {
			quoted = fmt.Appendf(quoted, `\%03o`, b)
		} else {
			quoted = append(quoted, b)
		}
	}
	return string(quoted) + `"`
}

// SetIndex puts entries in the index, and removes those that are zero. like is any id of the repository's.
func (g Git) SetIndex(entries Entries, like string) error {
	if len(entries) == 0 {
		return nil
	}
	var removals, additions []string
	for _, path := range entries.Paths() {
		if entry := entries[path]; !entry.Exists() {
			removals = append(removals, fmt.Sprintf("0 %s\t%s", ZeroID(like), path))
		} else {
			additions = append(additions, fmt.Sprintf("%s %s\t%s", entry.Mode, entry.ID, path))
		}
	}
	_, err := g.Pipe(Join(append(removals, additions...)), "update-index", "-z", "--index-info")
	return err
}
