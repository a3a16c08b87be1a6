// Package vmlog reads, as they grow, a VM's logs and the journals. A guest has written much of their text,
// so a caller must escape it.
package vmlog

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"quoll/cli/internal/store"
	"quoll/cli/internal/store/journalstore"
)

// PollInterval is how often a caller that follows should read again.
const PollInterval = 200 * time.Millisecond

// maxLine is where a line that never ends is broken.
const maxLine = 64 << 10

// A Line is one line of `quoll logs`. Its stream is stdout, stderr, console, or a process of the host's.
type Line struct {
	Time   time.Time `json:"time"`
	Stream string    `json:"stream"`
	Text   string    `json:"text"`
}

// A Reader reads one of a VM's two logs. Each Read returns what is new.
type Reader struct {
	VM store.VM
	// Console chooses the guest's console and the messages of the VM's processes, in place of the command's output.
	Console bool

	cursor journalstore.Cursor
	// unfinished has, by stream, the start of a line that has not ended.
	unfinished map[string]Line
}

// Read holds a line back until it has ended, unless this is the last read.
func (r *Reader) Read(isLast bool) ([]Line, error) {
	if r.Console {
		return r.readConsole()
	}
	lines, err := r.readOutput()
	if isLast {
		byTime := func(a, b Line) int { return a.Time.Compare(b.Time) }
		lines = append(lines, slices.SortedFunc(maps.Values(r.unfinished), byTime)...)
	}
	return lines, err
}

func (r *Reader) readOutput() ([]Line, error) {
	if r.unfinished == nil {
		r.unfinished = map[string]Line{}
	}
	pieces, err := r.VM.Output(&r.cursor)
	var lines []Line
	for _, piece := range pieces {
		for text := range strings.Lines(string(piece.Data)) {
			line := Line{Time: piece.Time, Stream: piece.Stream, Text: r.unfinished[piece.Stream].Text + text}
			if !strings.HasSuffix(text, "\n") && len(line.Text) <= maxLine {
				r.unfinished[piece.Stream] = line
				continue
			}
			delete(r.unfinished, piece.Stream)
			line.Text = strings.TrimSuffix(strings.TrimSuffix(line.Text, "\n"), "\r")
			lines = append(lines, line)
		}
	}
	return lines, err
}

func (r *Reader) readConsole() ([]Line, error) {
	entries, err := r.VM.Log(&r.cursor)
	var lines []Line
	for _, e := range entries {
		line := Line{
			Time:   e.Time,
			Stream: cmp.Or(e.Process, "supervisor"),
			Text:   cmp.Or(e.Entry.Message, e.Text, e.Message),
		}
		if detail := cmp.Or(e.Entry.Error, e.Error); detail != "" {
			line.Text += ": " + detail
		}
		if line.Text == "console" {
			line.Stream = "console"
			line.Text = e.Entry.Line
		}
		if line.Text != "output" { // That is the command's.
			lines = append(lines, line)
		}
	}
	return lines, err
}
