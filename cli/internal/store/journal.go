package store

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"quoll/schemas/control"
)

const (
	// journalLife is how long the journal of a VM that has gone is kept after its last line.
	journalLife = 30 * 24 * time.Hour

	// tailSize holds several lines, however long.
	tailSize = 256 << 10
)

// A Journal is the events of every VM that has had one name. The supervisor writes it.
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

// expireJournals looks once a day, so that commands do not slow as journals pile up.
func (h *Home) expireJournals() {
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
		if _, err := h.VM(strings.TrimSuffix(filepath.Base(j.Path), ".jsonl")); errors.Is(err, ErrNoVM) && older(j.Path, journalLife) {
			_, _ = os.Remove(j.Path+".1"), os.Remove(j.Path)
		}
	}
}

// Last returns the newest line, or the zero line. It costs the same however long the journal is.
func (j Journal) Last() control.JournalLine {
	for _, path := range []string{j.Path, j.Path + ".1"} {
		var lines []control.JournalLine
		if info, err := os.Stat(path); err == nil {
			lines, _, _ = readLines(path, max(0, info.Size()-tailSize))
		}
		if len(lines) > 0 {
			return lines[len(lines)-1]
		}
	}
	return control.JournalLine{}
}

// A Cursor is how far a journal has been read. The zero Cursor is its start.
type Cursor struct {
	file     os.FileInfo
	offset   int64
	sequence uint64
}

// Read returns the lines past the cursor, and moves it.
func (j Journal) Read(c *Cursor) ([]control.JournalLine, error) {
	info, err := os.Stat(j.Path)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var lines []control.JournalLine
	if c.file == nil || !os.SameFile(c.file, info) {
		lines, _, _ = readLines(j.Path+".1", 0) // It has not been rotated yet, perhaps.
		c.file, c.offset = info, 0
	}
	newer, offset, err := readLines(j.Path, c.offset)
	c.offset = offset
	var fresh []control.JournalLine
	for _, line := range append(lines, newer...) {
		if line.Sequence > c.sequence {
			fresh, c.sequence = append(fresh, line), line.Sequence
		}
	}
	return fresh, err
}

// readLines passes over a line that is torn, and stops before one that is unfinished.
func readLines(path string, offset int64) ([]control.JournalLine, int64, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, offset, err
	}
	defer file.Close()
	var lines []control.JournalLine
	for reader := bufio.NewReader(io.NewSectionReader(file, offset, 1<<62)); ; {
		text, err := reader.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return lines, offset, nil
		} else if err != nil {
			return lines, offset, err
		}
		offset += int64(len(text))
		var line control.JournalLine
		if bytes.HasPrefix(text, []byte("{")) && json.Unmarshal(text, &line) == nil {
			lines = append(lines, line)
		}
	}
}
