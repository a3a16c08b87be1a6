package scrub

import (
	"io"
	"slices"
)

// A Pace says how soon a stream's bytes are wanted.
type Pace int

const (
	// Bulk is for a body of known length, which the origin sends without waiting for the guest.
	Bulk Pace = iota

	// Live is for one that may be events or lines. Text that is wrapped narrowly can be passed on before its end is seen.
	Live
)

// A Stream scrubs bytes that come in pieces. It holds back the last word, whatever that is, up to the scrubber's reach.
type Stream struct {
	masker Masker
	pace   Pace

	tail   []byte // the end of what has come, as it came, from where a key may have started
	held   int    // how much of that has not been passed on
	buffer []byte
}

// NewStream starts a stream.
func (m Masker) NewStream(pace Pace) *Stream { return &Stream{masker: m, pace: pace} }

// Next may overwrite piece, and returns what can be passed on now. That is valid until the next call.
func (s *Stream) Next(piece []byte) []byte { return s.advance(piece, false) }

// Last is Next for the end of a message, and holds nothing back. It is not for a cut, which may be in the middle of a key.
func (s *Stream) Last(piece []byte) []byte { return s.advance(piece, true) }

func (s *Stream) advance(piece []byte, last bool) []byte {
	scrubber, data := s.masker.Current(), piece
	if len(s.tail) > 0 {
		s.buffer = append(append(s.buffer[:0], s.tail...), piece...)
		data = s.buffer
	}
	from, until := len(s.tail)-s.held, len(data)
	if !last {
		until = max(from, s.boundary(scrubber, data))
	}
	keep := max(0, until-scrubber.reach)
	keep += scrubber.lastSeparator(data[keep:until])
	s.tail, s.held = append(s.tail[:0], data[keep:]...), len(data)-until

	s.masker.mask(data, scrubber.search(data), from, until)
	return data[from:until]
}

// boundary returns how much of data can be passed on. It goes by the classes of the bytes, and never by a key.
func (s *Stream) boundary(scrubber *Scrubber, data []byte) int {
	beyondReach := max(0, len(data)-scrubber.reach)
	if s.pace == Bulk {
		return beyondReach + scrubber.lastSeparator(data[beyondReach:])
	}
	context := max(0, beyondReach-minWrapped)
	return max(beyondReach, context+scrubber.lastBreak(data[context:]))
}

// Reader returns what source yields, scrubbed.
func (m Masker) Reader(source io.Reader, pace Pace) io.Reader {
	return m.MessageReader(source, pace, func() bool { return false })
}

// MessageReader is Reader for a source that can tell whether its last read ended a message.
func (m Masker) MessageReader(source io.Reader, pace Pace, endedMessage func() bool) io.Reader {
	stream := m.NewStream(pace)
	return &pump{more: func(buffer []byte) ([]byte, error) {
		n, err := source.Read(buffer)
		if err == io.EOF || endedMessage() { // A wrapped EOF is a cut.
			return stream.Last(buffer[:n]), err
		}
		return stream.Next(buffer[:n]), err
	}}
}

// A pump reads from a function, which may use the reader's buffer and return any number of bytes.
type pump struct {
	more  func(buffer []byte) ([]byte, error)
	ready []byte
	err   error
}

func (p *pump) Read(buffer []byte) (int, error) {
	for len(p.ready) == 0 && p.err == nil && len(buffer) > 0 {
		p.ready, p.err = p.more(slices.Clip(buffer)) // So what does not fit lies elsewhere.
	}
	n := copy(buffer, p.ready)
	if p.ready = p.ready[n:]; len(p.ready) > 0 {
		return n, nil
	}
	return n, p.err
}
