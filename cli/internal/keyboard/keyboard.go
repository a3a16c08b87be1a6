// Package keyboard splits what a terminal sends into keys, pastes and all the rest, and changes none of it.
//
// It distrusts the guest, which chooses what the terminal is asked and which protocol it speaks. A terminal's reply is
// never taken for a key, however it is split between reads.
package keyboard

import (
	"bufio"
	"bytes"
	"io"
	"regexp"
	"strconv"
)

// A Kind says what an Event is.
type Kind int

// The kinds.
const (
	// Other is a terminal's reply, a key such as an arrow, or a piece of something.
	Other Kind = iota

	// Key is an ASCII character or a control character, in whatever protocol it came.
	Key

	// Release is the release of a key, or the press of a modifier alone.
	Release

	// Paste is a whole bracketed paste.
	Paste
)

// An Event is a piece of the terminal's input.
type Event struct {
	Kind Kind
	Raw  []byte

	// Key is set for that Kind.
	Key byte
}

// Is reports whether the event is the press of a key.
func (e Event) Is(key byte) bool { return e.Kind == Key && e.Key == key }

// Pasted returns the text of a Paste.
func (e Event) Pasted() string { return string(e.Raw[len(pasteStart) : len(e.Raw)-len(pasteEnd)]) }

// Bracket returns what a terminal sends for a paste.
func Bracket(text string) []byte { return []byte(pasteStart + text + pasteEnd) }

// Ctrl returns the character of a key that is pressed with Control.
func Ctrl(key byte) byte { return key & 0x1f }

const (
	escape, bell         = 0x1b, 0x07
	pasteStart, pasteEnd = "\x1b[200~", "\x1b[201~"

	// maxEvent bounds one event. A longer paste comes in pieces of the kind Other.
	maxEvent = 8 << 10
)

type state int

const (
	ground state = iota
	inEscape
	inControlSequence
	inString
	inPaste
)

// A Reader reads events from a terminal.
type Reader struct {
	in    *bufio.Reader
	state state

	// recent has the last bytes, in which a paste's brackets are found.
	recent []byte
}

// NewReader returns a Reader.
func NewReader(terminal io.Reader) *Reader { return &Reader{in: bufio.NewReaderSize(terminal, 64<<10)} }

// Next returns the next event. It does not wait for the rest of a sequence, since Escape by itself is a key too.
func (r *Reader) Next() (Event, error) {
	isWhole := r.state == ground
	var raw []byte
	for {
		b, err := r.in.ReadByte()
		if err != nil && len(raw) > 0 {
			return Event{Raw: raw}, nil
		}
		if err != nil {
			return Event{}, err
		}
		if r.isKey(b) {
			r.state = ground
			if len(raw) == 0 {
				return Event{Kind: Key, Raw: []byte{b}, Key: b}, nil
			}
			return Event{Raw: raw}, r.in.UnreadByte()
		}
		raw = append(raw, b)
		r.advance(b)
		if r.state == ground && isWhole {
			return classify(raw), nil
		}
		mustNotWait := r.in.Buffered() == 0 && (r.state != inPaste || !isWhole)
		if r.state == ground || mustNotWait || len(raw) >= maxEvent {
			return Event{Raw: raw}, nil
		}
	}
}

// isKey takes a control character for a key even within a sequence. No reply that a guest can ask for has one, and the
// user may have typed the sequence's start, as with Escape and then P.
func (r *Reader) isKey(b byte) bool {
	switch {
	case r.state == inPaste, b == escape, b >= 0x80, b == bell && r.state == inString:
		return false
	default:
		return r.state == ground || b < ' '
	}
}

func (r *Reader) advance(b byte) {
	r.recent = append(r.recent[max(0, len(r.recent)+1-len(pasteStart)):], b)
	switch {
	case r.state == inPaste:
		if string(r.recent) == pasteEnd {
			r.state = ground
		}
	case b == escape:
		r.state = inEscape
	case r.state == inEscape && b == '[':
		r.state = inControlSequence
	case r.state == inEscape && startsString(b):
		r.state = inString
	case string(r.recent) == pasteStart:
		r.state = inPaste
	case r.state == inEscape, r.state == inControlSequence && b >= '@', r.state == inString && b == bell:
		r.state = ground
	}
}

// startsString reports whether a byte, after ESC, starts a sequence that has text.
//
//guard:replies-are-not-keys false
func startsString(b byte) bool { return bytes.IndexByte([]byte("]P_^X"), b) >= 0 }

var (
	// kittyKey has the key, the modifiers and the kind of event.
	kittyKey = regexp.MustCompile(`^\x1b\[(\d+)[:\d]*(?:;(\d*)(?::(\d))?(?:;[:\d]*)?)?u$`)

	// xtermKey, of modifyOtherKeys, has the modifiers and the key.
	xtermKey = regexp.MustCompile(`^\x1b\[27;(\d+);(\d+)~$`)
)

func classify(raw []byte) Event {
	if bytes.HasPrefix(raw, []byte(pasteStart)) {
		return Event{Kind: Paste, Raw: raw}
	}
	var key, modifiers, action string
	if parts := kittyKey.FindStringSubmatch(string(raw)); parts != nil {
		key, modifiers, action = parts[1], parts[2], parts[3]
	} else if parts := xtermKey.FindStringSubmatch(string(raw)); parts != nil {
		modifiers, key = parts[1], parts[2]
	}
	const (
		released                    = "3"
		firstModifier, lastModifier = 57441, 57454
		control, locks              = 4, 64 | 128
	)
	code, _ := strconv.Atoi(key)       // Anything else is no key.
	held, _ := strconv.Atoi(modifiers) // Likewise. It is one more than the modifiers' bits.
	switch {
	case action == released || code >= firstModifier && code <= lastModifier:
		return Event{Kind: Release, Raw: raw}
	case (held-1)&^locks == control && code >= '@' && code <= 'z':
		return Event{Kind: Key, Raw: raw, Key: Ctrl(byte(code))}
	default:
		return Event{Raw: raw}
	}
}

// A Filter is an io.Reader of a terminal's input, with each event replaced by what Replace returns.
type Filter struct {
	Keys    *Reader
	Replace func(Event) ([]byte, error)

	unread []byte
	err    error
}

// Read waits for one event, and adds those that have come with it.
func (f *Filter) Read(buffer []byte) (int, error) {
	for f.err == nil && (len(f.unread) == 0 || len(f.unread) < len(buffer) && f.Keys.in.Buffered() > 0) {
		var event Event
		if event, f.err = f.Keys.Next(); f.err != nil {
			break
		}
		var replacement []byte
		replacement, f.err = f.Replace(event)
		f.unread = append(f.unread, replacement...)
	}
	if len(f.unread) == 0 {
		return 0, f.err
	}
	n := copy(buffer, f.unread)
	f.unread = f.unread[n:]
	return n, nil
}
