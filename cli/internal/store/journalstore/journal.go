// Package journalstore reads the files of JSON lines that a supervisor writes: a VM's journal, its log, and the output
// of its own command. Package journal writes them.
//
// The lines are the supervisor's, but a text within one may be a guest's, and must be escaped before it is shown.
package journalstore

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"quoll/cli/internal/store/sparse"
	"quoll/internal/audit"
	"quoll/internal/vmdir"
)

const extension = ".jsonl"

var journalFormat = format[audit.JournalLine]{
	newest:    audit.JournalVersion,
	versionOf: func(line audit.JournalLine) int { return line.Version },
}

// A Journal has the events of every VM that has had one name. Its one writer is the VM's supervisor, or while there is
// none, the command that holds the VM's run lock.
type Journal struct{ Path string }

// In returns the journal that a VM's name has in a directory. It may have no file yet.
func In(dir, vmName string) Journal { return Journal{Path: filepath.Join(dir, vmName+extension)} }

// List returns the journals that have a file in a directory.
func List(dir string) ([]Journal, error) {
	entries, err := os.ReadDir(dir)
	var journals []Journal
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), extension); ok {
			journals = append(journals, In(dir, name))
		}
	}
	return journals, err
}

// VMName returns the name of the VMs whose journal this is.
func (j Journal) VMName() string { return strings.TrimSuffix(filepath.Base(j.Path), extension) }

// Last returns the newest line that is not of the kinds given, or the zero line. It looks only at the ends of the
// files, so it costs the same however long the journal is.
func (j Journal) Last(except ...string) audit.JournalLine {
	for _, path := range []string{j.Path, j.Path + vmdir.RotatedSuffix} {
		for _, text := range slices.Backward(lastLines(path)) {
			var line audit.JournalLine
			if json.Unmarshal(text, &line) == nil && !slices.Contains(except, line.Kind) {
				return line
			}
		}
	}
	return audit.JournalLine{}
}

// Read returns the lines past the cursor, and moves it.
func (j Journal) Read(cursor *Cursor) ([]audit.JournalLine, error) {
	lines, err := journalFormat.read(j.Path, cursor)
	if len(lines) == 0 {
		return nil, err
	}
	if first := lines[0].Sequence; first > cursor.sequence+1 {
		// The lines in between have been rotated away, and some of them were kept.
		kept, keptErr := journalFormat.read(j.Path+vmdir.KeptSuffix, &Cursor{})
		kept = slices.DeleteFunc(kept, func(line audit.JournalLine) bool {
			return line.Sequence <= cursor.sequence || line.Sequence >= first
		})
		lines = append(kept, lines...)
		err = errors.Join(err, keptErr)
	}
	cursor.sequence = lines[len(lines)-1].Sequence
	return lines, err
}

// End returns a cursor past all that has been written.
func (j Journal) End() Cursor {
	info, err := os.Stat(j.Path)
	if err != nil {
		return Cursor{}
	}
	return Cursor{file: info, offset: info.Size(), sequence: j.Last().Sequence}
}

// Used returns how much of the host's disk the journal's files take.
func (j Journal) Used() int64 {
	used := sparse.Used(j.Path)
	for _, suffix := range []string{vmdir.RotatedSuffix, vmdir.KeptSuffix, vmdir.LedgerSuffix} {
		used += sparse.Used(j.Path + suffix)
	}
	return used
}

// Remove deletes the journal's files. The one by which List finds it goes last.
func (j Journal) Remove() error {
	suffixes := []string{
		vmdir.NewLedgerSuffix, vmdir.LedgerSuffix, vmdir.NewKeptSuffix, vmdir.KeptSuffix, vmdir.RotatedSuffix,
	}
	for _, suffix := range suffixes {
		if err := os.Remove(j.Path + suffix); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	return os.Remove(j.Path)
}
