package store

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"quoll/internal/audit"
	"quoll/internal/vmdir"
)

// A Journal is the events of every VM that has had one name. The supervisor writes it, or while there is none, whoever has the claim.
type Journal struct{ Path string }

// Journal returns the journal for a name, which may have no file yet.
func (h *Home) Journal(name string) Journal {
	return Journal{filepath.Join(h.journals(), name+".jsonl")}
}

// Journals lists all that have a file.
func (h *Home) Journals() ([]Journal, error) {
	entries, err := os.ReadDir(h.journals())
	var journals []Journal
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), ".jsonl"); ok {
			journals = append(journals, h.Journal(name))
		}
	}
	return journals, err
}

// ExpireJournals removes that of a VM that has gone, once its last line is older than life. It looks
// once a day, so that commands do not slow as journals pile up.
func (h *Home) ExpireJournals(life time.Duration) {
	older := func(path string, age time.Duration) bool {
		info, err := os.Stat(path)
		return err != nil || time.Since(info.ModTime()) > age
	}
	stamp := h.NotePath("journals-expired")
	if !older(stamp, 24*time.Hour) || os.WriteFile(stamp, []byte("\n"), 0o600) != nil {
		return
	}
	journals, _ := h.Journals() // There is always tomorrow.
	for _, j := range journals {
		if _, err := h.VM(j.VMName()); errors.Is(err, ErrNoVM) && older(j.Path, life) {
			_ = j.Remove() // There is always tomorrow.
		}
	}
}

// Last returns the newest line that is not of the kinds given, or the zero line. It costs the same however long the journal is.
func (j Journal) Last(except ...string) audit.JournalLine {
	for _, path := range []string{j.Path, j.Path + ".1"} {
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
func (j Journal) Read(c *Cursor) ([]audit.JournalLine, error) {
	version := func(l audit.JournalLine) int { return l.Version }
	lines, err := readLines(j.Path, c, audit.JournalVersion, version)
	if len(lines) == 0 {
		return nil, err
	}
	if first := lines[0].Sequence; first > c.sequence+1 { // Those between have been rotated away.
		kept, keptErr := readLines(j.Path+vmdir.KeptSuffix, &Cursor{}, audit.JournalVersion, version)
		kept = slices.DeleteFunc(kept, func(l audit.JournalLine) bool { return l.Sequence <= c.sequence || l.Sequence >= first })
		lines, err = append(kept, lines...), errors.Join(err, keptErr)
	}
	c.sequence = lines[len(lines)-1].Sequence
	return lines, err
}

// End returns a cursor past all that has been written.
func (j Journal) End() Cursor {
	info, err := os.Stat(j.Path)
	if err != nil {
		return Cursor{}
	}
	return Cursor{info, info.Size(), j.Last().Sequence}
}

// Output returns what the VM's own command has written past the cursor, and moves it.
func (v VM) Output(c *Cursor) ([]vmdir.OutputLine, error) {
	return readLines(filepath.Join(v.Folder, vmdir.OutputName), c, vmdir.OutputVersion, func(l vmdir.OutputLine) int { return l.Version })
}

// A LogLine is one of a VM's log. Only that of a process has an Entry or a Text.
type LogLine struct {
	Time    time.Time `json:"time"`
	Process string    `json:"process"`
	Message string    `json:"message"`
	Text    string    `json:"text"`
	Error   string    `json:"error"`
	Entry   struct {
		Message string `json:"message"`
		Line    string `json:"line"`
		Error   string `json:"error"`
	} `json:"entry"`
}

// Log returns the VM's log past the cursor, and moves it. Nothing depends on its format, so it has no version.
func (v VM) Log(c *Cursor) ([]LogLine, error) {
	path, version := filepath.Join(v.Folder, vmdir.LogName), func(LogLine) int { return 0 }
	var kept []LogLine
	var keptErr error
	if c.file == nil {
		kept, keptErr = readLines(path+vmdir.KeptSuffix, &Cursor{}, 0, version)
	}
	lines, err := readLines(path, c, 0, version)
	return append(kept, lines...), errors.Join(keptErr, err)
}
