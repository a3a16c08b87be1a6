// Package screen keeps what a program has drawn on a terminal, so that it can be drawn again on another. It trusts the
// program. The host filters what it draws as it does any output.
package screen

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"
	"github.com/charmbracelet/x/vt"
)

const (
	// maxScrollback bounds the lines that are kept after they have left the screen.
	maxScrollback = 1000

	// maxUnfinished bounds a sequence that a new viewer is given the start of.
	maxUnfinished = 4096

	// LinkCommand is the number of the OSC sequence with which a program asks for a URL to be opened.
	LinkCommand = 7777
)

// Events are called from within Write.
type Events struct {
	Bell func()

	// Notification is for the sequences with which terminals notify the desktop.
	Notification func()

	Link func(url string)
}

// A Screen is for one goroutine at a time.
type Screen struct {
	emulator *vt.Emulator
	modes    modes

	// unfinished is the sequence in which the output so far ends.
	unfinished []byte
}

// New returns an empty Screen. It writes to answers what a terminal would answer.
func New(rows, columns int, answers io.Writer, events Events) *Screen {
	s := &Screen{emulator: vt.NewEmulator(max(columns, 1), max(rows, 1))}
	s.emulator.SetScrollbackSize(maxScrollback)
	s.modes.follow(s.emulator, events.Bell)
	notify := func(data []byte) bool {
		if isProgress := bytes.HasPrefix(data, []byte("9;4;")); !isProgress {
			events.Notification()
		}
		return true
	}
	for _, command := range []int{9, 99, 777} { // These are the notifications of iTerm2, kitty and urxvt.
		s.emulator.RegisterOscHandler(command, notify)
	}
	s.emulator.RegisterOscHandler(LinkCommand, func(data []byte) bool {
		_, url, _ := bytes.Cut(data, []byte(";"))
		events.Link(string(url))
		return true
	})
	go func() { _, _ = io.Copy(answers, s.emulator) }() // It ends with Close.
	return s
}

// Close ends the answers.
func (s *Screen) Close() { _ = s.emulator.Close() } // It cannot fail.

// Write takes the program's output.
func (s *Screen) Write(data []byte) {
	_, _ = s.emulator.Write(data) // It fails only after Close.
	tail := slices.Concat(s.unfinished, data)
	s.unfinished = nil
	start := bytes.LastIndexByte(tail, ansi.ESC)
	if start < 0 || len(tail)-start > maxUnfinished {
		return
	}
	if _, _, _, state := ansi.DecodeSequence(tail[start:], ansi.NormalState, nil); state != ansi.NormalState {
		s.unfinished = bytes.Clone(tail[start:])
	}
}

// Resize keeps the cursor's line on the screen, as a terminal does.
func (s *Screen) Resize(rows, columns int) {
	e := s.emulator
	rows, columns = max(rows, 1), max(columns, 1)
	if rows == e.Height() && columns == e.Width() {
		return
	}
	cursor := e.CursorPosition()
	if excess := cursor.Y + 1 - rows; excess > 0 && !e.IsAltScreen() && s.unfinished == nil {
		scroll := "\x1b[r" + ansi.CursorPosition(1, e.Height()) + strings.Repeat("\n", excess)
		_, _ = e.WriteString(scroll + ansi.CursorPosition(cursor.X+1, rows)) // It fails only after Close.
	}
	e.Resize(columns, rows)
	s.modes.margins = ""
}

// Draw returns what makes a terminal of the Screen's size show the same, and take the rest of the output.
// For a terminal that is new to it, it keeps what that shows, and puts the lines that have scrolled off after it.
func (s *Screen) Draw(isNewTerminal bool) []byte {
	e := s.emulator
	var out bytes.Buffer
	out.WriteString(ansi.ResetStyle)
	var lines []string
	switch {
	case e.IsAltScreen():
		out.WriteString(ansi.SetModeAltScreenSaveCursor + "\x1b[r" + ansi.CursorHomePosition)
	case isNewTerminal:
		for _, line := range e.Scrollback().Lines() {
			lines = append(lines, line.Render())
		}
	default:
		out.WriteString("\x1b[r" + ansi.CursorHomePosition)
	}
	lines = append(lines, strings.Split(e.Render(), "\n")...)
	for i, line := range lines {
		if i > 0 {
			out.WriteByte('\n')
		}
		out.WriteString("\r" + ansi.EraseEntireLine + strings.TrimSuffix(line, "\r") + ansi.ResetStyle)
	}
	s.modes.draw(&out)
	cursor := e.CursorPosition()
	fmt.Fprintf(&out, "\x1b[%d;%dH", cursor.Y+1, cursor.X+1)
	out.Write(s.unfinished)
	return out.Bytes()
}

// Text returns what has scrolled off and what is on the screen, with no styles.
func (s *Screen) Text() string {
	var text strings.Builder
	for _, line := range s.emulator.Scrollback().Lines() {
		text.WriteString(strings.TrimRight(line.String(), " ") + "\n")
	}
	return strings.TrimSpace(text.String() + s.emulator.String())
}
