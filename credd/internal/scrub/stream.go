package scrub

import (
	"io"
	"slices"
)

// A stream scrubs bytes that come in pieces. It holds back only what could be part of a key.
type stream struct {
	*Scrubber
	open []byte // the end of what has come, as it came, from where a key may have started
	held []byte // the end of that, which has not been passed on, scrubbed so far
}

// next may overwrite piece, and returns what can be passed on now.
func (s *stream) next(piece []byte) []byte {
	data, passed := piece, len(s.open)-len(s.held)
	if len(s.open) > 0 {
		data = slices.Concat(s.open, piece)
	}
	f := s.search(data)
	s.open = append(s.open[:0], data[f.open:]...)
	copy(data[passed:], s.held)
	f.overwrite(data)
	hold := max(f.hold, passed)
	s.held = append(s.held[:0], data[hold:]...)
	return data[passed:hold]
}

// end returns what was held back. It is only for a proper end: after a cut, that could be most of a key.
func (s *stream) end() []byte {
	held := s.held
	s.open, s.held = nil, nil
	return held
}

// Reader returns what source yields, scrubbed.
func (s *Scrubber) Reader(source io.Reader) io.Reader {
	stream := stream{Scrubber: s}
	return &pump{more: func(buffer []byte) ([]byte, error) {
		n, err := source.Read(buffer)
		ready := stream.next(buffer[:n])
		if err == io.EOF { // A wrapped one is a cut.
			ready = append(ready, stream.end()...)
		}
		return ready, err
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
