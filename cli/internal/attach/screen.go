package attach

import (
	"bytes"
	"io"
	"sync"
)

const (
	enterAlternate, leaveAlternate = "\x1b[?1049h", "\x1b[?1049l"

	// plainModes cancels a sequence that was cut off, and then undoes synchronized output, colours, the hidden cursor,
	// mouse, focus and theme reports, bracketed paste, the keyboard's protocols and modes, and a scrolling region.
	plainModes = "\x18\x1b[?2026l\x1b[0m\x1b[?25h\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?1004l\x1b[?2031l\x1b[?2004l" +
		"\x1b[<99u\x1b[>4m\x1b[?1l\x1b>\x1b[?7h\x1b7\x1b[r\x1b8"
)

// A screen is the user's terminal, which a command that is killed leaves in whatever modes it had set.
type screen struct {
	mu  sync.Mutex
	out io.Writer

	// Leaving the alternate screen moves the cursor, so it is left only if it was entered.
	alternate bool
	tail      []byte
}

func (s *screen) Write(data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tail = append(s.tail, data...)
	if entered, left := bytes.LastIndex(s.tail, []byte(enterAlternate)), bytes.LastIndex(s.tail, []byte(leaveAlternate)); entered != left {
		s.alternate = entered > left
	}
	s.tail = append(s.tail[:0], s.tail[max(0, len(s.tail)+1-len(enterAlternate)):]...)
	return s.out.Write(data)
}

// reset is the last that is written.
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
