package coding

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"slices"
	"time"

	"quoll/credd/internal/scrub"
)

const (
	// backlogSlack is what a gate may hold beyond its lag: a block that is not decoded yet, and the coding's own
	// overhead.
	backlogSlack = 256 << 10

	// chunkCost is what a chunk takes beside its bytes.
	chunkCost = 64

	// maxLookBack bounds the search for a flush that can be passed on.
	maxLookBack = 256
)

var errBacklog = errors.New("too much of it decodes to nothing")

// A chunk is one read from the origin.
type chunk struct {
	data []byte

	// The rest is set when the decoder asks for more.
	consumed bool
	decoded  int64 // how much had been decoded by then
	flushed  bool  // and that is all that the body so far can be decoded to
}

// A gate is the decoder's input. It keeps the compressed bytes, and passes each on once what it decodes to has been
// checked.
type gate struct {
	body   Body
	out    io.Writer
	decide func(Outcome) // only its first call counts
	lag    int64
	pace   scrub.Pace

	buffer   []byte
	unread   []byte  // the end of the last chunk
	chunks   []chunk // those not yet passed on
	backlog  int64   // their cost
	received int64
	err      error // the source's

	raw              *scrub.Stream // for a key in a file name or a comment
	decoded, checked int64         // counts of decoded bytes
	settled          bool          // the decoder has read nothing since it last returned
	key              string        // one that has been found

	deadline  time.Time // for a body of unknown length to end
	flowing   bool      // each flush is passed on at once
	committed bool      // the guest has been told that the body comes as it is
}

func newGate(body Body, out io.Writer, decide func(Outcome)) *gate {
	g := &gate{body: body, out: out, decide: decide, lag: knownLag, pace: scrub.Bulk, buffer: make([]byte, pieceSize)}
	if body.Length < 0 {
		g.lag = unknownLag
		g.pace = scrub.Live
		g.deadline = time.Now().Add(bufferTimeout)
		g.flowing = body.Events
	}
	g.raw = g.detector().NewStream(scrub.Bulk)
	return g
}

// detector returns a masker that only notes a key.
func (g *gate) detector() scrub.Masker {
	return scrub.Masker{Current: g.body.Masker.Current, Found: func(key string) {
		//guard:checking-compressed-replies
		g.key = key
	}}
}

func (g *gate) Peek() []byte {
	for len(g.unread) == 0 && g.err == nil {
		g.err = g.fill()
	}
	return g.unread
}

func (g *gate) Read(p []byte) (int, error) {
	if len(g.Peek()) == 0 {
		return 0, g.err
	}
	n := copy(p, g.unread)
	g.unread = g.unread[n:]
	g.settled = false
	return n, nil
}

func (g *gate) ReadByte() (byte, error) {
	if len(g.Peek()) == 0 {
		return 0, g.err
	}
	b := g.unread[0]
	g.unread = g.unread[1:]
	g.settled = false
	return b, nil
}

// fill reads a chunk, and first passes on what need not wait for that.
func (g *gate) fill() error {
	if g.key != "" {
		return ErrKey
	}
	if last := len(g.chunks) - 1; last >= 0 && !g.chunks[last].consumed {
		g.chunks[last].consumed = true
		g.chunks[last].decoded = g.decoded
		g.chunks[last].flushed = g.settled
	}
	if g.flowing || g.backlog > g.lag+backlogSlack {
		if err := g.passFlushed(); err != nil {
			return err
		}
	}
	if g.backlog > g.lag+backlogSlack {
		return errBacklog
	}
	n, err := g.readSource()
	if n > 0 {
		g.unread = bytes.Clone(g.buffer[:n])
		g.chunks = append(g.chunks, chunk{data: g.unread})
		g.backlog += int64(n) + chunkCost
		g.received += int64(n)
		g.raw.Last(g.buffer[:n])
	}
	return err
}

// readSource lets the body flow if its deadline passes meanwhile. Nothing else uses the gate while the read waits.
func (g *gate) readSource() (int, error) {
	if g.deadline.IsZero() {
		return g.body.Source.Read(g.buffer)
	}
	passed := make(chan error, 1)
	timer := time.AfterFunc(time.Until(g.deadline), func() {
		g.deadline = time.Time{}
		g.flowing = true
		g.commit(Flowing)
		passed <- g.passFlushed()
	})
	n, err := g.body.Source.Read(g.buffer)
	if !timer.Stop() {
		if passErr := <-passed; passErr != nil {
			return 0, passErr
		}
	}
	return n, err
}

// noteDecoded follows each read from the decoder. It takes how many more bytes were decoded, and how many more are
// known to be clean.
func (g *gate) noteDecoded(decoded, checked int) error {
	if g.key != "" {
		return ErrKey
	}
	g.decoded += int64(decoded)
	g.checked += int64(checked)
	g.settled = true
	count := 0
	for count < len(g.chunks) && g.chunks[count].consumed && g.chunks[count].decoded+g.lag <= g.checked {
		count++
	}
	return g.pass(count, Flowing)
}

// passFlushed passes on the body up to the origin's last flush that is known to be clean.
func (g *gate) passFlushed() error {
	for i := len(g.chunks) - 1; i >= max(0, len(g.chunks)-maxLookBack); i-- {
		if c := g.chunks[i]; c.flushed && c.decoded <= g.checked {
			return g.pass(i+1, Flowing)
		}
	}
	return nil
}

// commit tells the guest that the body comes as it is. It can no longer be masked, only cut off.
func (g *gate) commit(outcome Outcome) {
	g.committed = true
	g.decide(outcome)
}

// pass passes on the oldest chunks.
func (g *gate) pass(count int, outcome Outcome) error {
	for _, c := range g.chunks[:count] {
		g.commit(outcome)
		if _, err := g.out.Write(c.data); err != nil {
			return err
		}
		g.backlog -= int64(len(c.data)) + chunkCost
	}
	g.chunks = slices.Delete(g.chunks, 0, count)
	return nil
}

// finish passes on the rest of a body that has been checked to its end.
func (g *gate) finish() error {
	if g.err != io.EOF { //nolint:errorlint // A wrapped EOF means that the body was cut off.
		return g.err
	}
	g.commit(Clean)
	return g.pass(len(g.chunks), Clean)
}

// rewind returns the whole body, of which nothing may have been passed on. The gate is no input after it.
func (g *gate) rewind() input {
	var readers []io.Reader
	for _, c := range g.chunks {
		readers = append(readers, bytes.NewReader(c.data))
	}
	g.chunks = nil
	return buffered{bufio.NewReader(io.MultiReader(append(readers, g.body.Source)...))}
}

// buffered is an input that keeps nothing.
type buffered struct{ *bufio.Reader }

func (b buffered) Peek() []byte {
	head, _ := b.Reader.Peek(1) // The next read reports a failure.
	return head
}
