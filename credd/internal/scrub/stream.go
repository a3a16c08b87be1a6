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

	// Live is for one that may be events or lines. Text that is wrapped narrowly can be passed on before its end is
	// seen.
	Live
)

// A Stream scrubs bytes that come in pieces. It holds back the last word, whatever that is, up to MaxEchoSize.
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

// Last is Next for the end of a message, and holds nothing back. It is not for a stream that was cut off, perhaps in
// the middle of a key.
func (s *Stream) Last(piece []byte) []byte { return s.advance(piece, true) }

func (s *Stream) advance(piece []byte, last bool) []byte {
	scrubber, data := s.masker.Current(), piece
	if len(s.tail) > 0 {
		s.buffer = append(s.buffer[:0], s.tail...)
		s.buffer = append(s.buffer, piece...)
		data = s.buffer
	}
	from, until := len(s.tail)-s.held, len(data)
	if !last {
		until = max(from, s.boundary(scrubber, data))
	}
	keep := max(0, until-scrubber.maxEchoSize)
	keep += scrubber.lastSeparator(data[keep:until])
	s.tail = append(s.tail[:0], data[keep:]...)
	s.held = len(data) - until

	s.masker.mask(data, scrubber.search(data), from, until)
	return data[from:until]
}

// boundary returns how much of data can be passed on. It goes by the classes of the bytes, and never by a key.
func (s *Stream) boundary(scrubber *Scrubber, data []byte) int {
	tooOld := max(0, len(data)-scrubber.maxEchoSize) // An echo that starts before this has ended.
	var end int
	if s.pace == Bulk {
		end = tooOld + scrubber.lastSeparator(data[tooOld:])
	} else {
		context := max(0, tooOld-minWrapped)
		end = max(tooOld, context+scrubber.lastBreak(data[context:]))
	}
	//guard:holding-back-by-class guardOffBoundary($1, $2, $)
	return end
}

// Reader returns what source yields, scrubbed.
func (m Masker) Reader(source io.Reader, pace Pace) io.Reader {
	return m.MessageReader(source, pace, func() bool { return false })
}

// MessageReader is Reader for a source that can tell whether its last read ended a message.
func (m Masker) MessageReader(source io.Reader, pace Pace, endedMessage func() bool) io.Reader {
	stream := m.NewStream(pace)
	return &funcReader{more: func(buffer []byte) ([]byte, error) {
		n, err := source.Read(buffer)
		if err == io.EOF || endedMessage() { // A wrapped EOF means that the body was cut off.
			return stream.Last(buffer[:n]), err
		}
		return stream.Next(buffer[:n]), err
	}}
}

// A funcReader reads from a function, which may use the reader's buffer and return any number of bytes.
type funcReader struct {
	more  func(buffer []byte) ([]byte, error)
	ready []byte
	err   error
}

func (p *funcReader) Read(buffer []byte) (int, error) {
	for len(p.ready) == 0 && p.err == nil && len(buffer) > 0 {
		// With no spare capacity, a result that does not fit the buffer lies elsewhere, and outlasts this call.
		p.ready, p.err = p.more(slices.Clip(buffer))
	}
	n := copy(buffer, p.ready)
	p.ready = p.ready[n:]
	if len(p.ready) > 0 {
		return n, nil
	}
	return n, p.err
}
