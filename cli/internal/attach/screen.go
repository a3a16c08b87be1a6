package attach

import (
	"bytes"
	"io"
	"sync"
)

const (
	enterAlternate = "\x1b[?1049h"
	leaveAlternate = "\x1b[?1049l"

	// plainModes undoes what a full-screen program may have set.
	plainModes = "\x18" + // Cancel a sequence that was cut off.
		"\x1b[?2026l" + // End synchronized output.
		"\x1b[0m\x1b[?25h" + // Reset the colours, and show the cursor.
		"\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l" + // Stop reports of the mouse,
		"\x1b[?1004l\x1b[?2031l" + // and of the focus and the theme.
		"\x1b[?2004l" + // End bracketed paste.
		"\x1b[<99u\x1b[>4m\x1b[?1l\x1b>" + // Reset the keyboard's protocols and modes.
		"\x1b[?7h" + // Wrap lines.
		"\x1b7\x1b[r\x1b8" // Reset the scrolling region, and leave the cursor where it is.
)

// screen is the user's terminal, which a command that is killed leaves in whatever modes it had set.
type screen struct {
	// paused is held to keep the command's output waiting.
	paused sync.Mutex

	mu  sync.Mutex
	out io.Writer

	// Leaving the alternate screen moves the cursor, so it is left only if it was entered.
	alternate bool
	// tail is the end of the output, in which a sequence may have begun.
	tail []byte
}

func (s *screen) Write(data []byte) (int, error) {
	s.paused.Lock()
	defer s.paused.Unlock()
	return s.write(data)
}

func (s *screen) write(data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tail = append(s.tail, data...)
	entered := bytes.LastIndex(s.tail, []byte(enterAlternate))
	left := bytes.LastIndex(s.tail, []byte(leaveAlternate))
	if entered != left {
		s.alternate = entered > left
	}
	keep := min(len(s.tail), len(enterAlternate)-1)
	s.tail = append(s.tail[:0], s.tail[len(s.tail)-keep:]...)
	return s.out.Write(data)
}

// reset puts the terminal in its plain modes. Any later output is discarded.
func (s *screen) reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	text := plainModes
	if s.alternate {
		text += leaveAlternate
	}
	_, _ = io.WriteString(s.out, text+"\r\n") // It may have hung up.
	s.out = io.Discard
}

// leave is reset for a command that runs on, whose cursor may be anywhere.
func (s *screen) leave() {
	s.mu.Lock()
	if !s.alternate {
		_, _ = io.WriteString(s.out, "\x1b[r\x1b[9999H") // It may have hung up.
	}
	s.mu.Unlock()
	s.reset()
}
