package coding

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"quoll/credd/internal/scrub"
)

const (
	// A compressed byte is passed on only when the check is this far ahead of what that byte decodes to. So a shorter
	// body is checked whole before the guest has any of it. The lag counts decoded bytes, since a compressed size says
	// how much of a key a guess beside it repeats. The first is for a body of known length.
	knownLag, unknownLag = 1 << 20, 256 << 10

	// bufferTimeout is how long a body of unknown length may take before it is passed on as the origin flushes it.
	bufferTimeout = 250 * time.Millisecond

	// pieceSize is how much is read, and decoded, at once.
	pieceSize = 16 << 10
)

// ErrKey ends a body in which a key was found after its start had been passed on. Compressed bytes cannot be masked.
var ErrKey = errors.New("a compressed reply holds a key, and was cut off before it")

// A Body is a compressed body to check.
type Body struct {
	Source io.Reader
	Coding *Coding
	Length int64 // -1 if it is not known
	Events bool  // it is a stream of events, so not even the first may wait

	Masker scrub.Masker
	Cut    func(key string) // is called before ErrKey is returned

	// Decoded, if set, gets a copy of the body as it is decoded, up to the first key.
	Decoded io.Writer
}

// An Outcome is what was known of a body when the guest had to be answered.
type Outcome int

const (
	// Clean is a body that was checked whole, and arrives as it was sent.
	Clean Outcome = iota

	// Flowing is one that arrives as it was sent, unless it ends with ErrKey.
	Flowing

	// Masked is one that holds a key, and arrives decoded and scrubbed.
	Masked
)

// Checked is a body for the guest, who must read it to its end or close it.
type Checked struct {
	io.ReadCloser
	Outcome Outcome
	Length  int64 // if it is Clean
}

// Check returns once it is known in which form the body will arrive. Its caller closes the source.
func (p *Pool) Check(ctx context.Context, body Body) (Checked, error) {
	reader, writer := io.Pipe()
	decided, failed := make(chan Checked, 1), make(chan error, 1)
	var once sync.Once // Whichever comes first, an outcome or an error, is what Check returns.
	c := &checker{body: body, pool: p}
	c.gate = newGate(body, writer, func(outcome Outcome) {
		once.Do(func() { decided <- Checked{ReadCloser: reader, Outcome: outcome, Length: c.gate.received} })
	})
	stop := context.AfterFunc(ctx, func() { writer.CloseWithError(ctx.Err()) })
	go func() {
		defer stop()
		err := c.run(ctx)
		once.Do(func() { failed <- fmt.Errorf("the compressed reply cannot be checked for keys: %w", err) })
		writer.CloseWithError(err)
	}()
	select {
	case checked := <-decided:
		return checked, nil
	case err := <-failed:
		return Checked{}, err
	}
}

// A checker decodes one body, and tells its gate how much of that is clean.
type checker struct {
	body   Body
	pool   *Pool
	gate   *gate
	window int64
}

func (c *checker) run(ctx context.Context) error {
	head := c.gate.Peek()
	if len(head) == 0 {
		return c.gate.finish()
	}
	if c.body.Coding.window != nil {
		c.window = c.body.Coding.window(head)
	}
	if need := c.window + min(max(c.body.Length, 0), knownLag+backlogSlack); need > 0 {
		if err := c.pool.free.Acquire(ctx, need); err != nil {
			return err
		}
		defer c.pool.free.Release(need)
	}
	err := c.scan(ctx)
	foundKey := c.gate.key != ""
	if foundKey && c.gate.committed {
		c.body.Cut(c.gate.key)
		return ErrKey
	}
	//guard:passing-compressed-replies-as-they-are guardOffCanStillMask($0)
	if foundKey {
		return c.mask()
	}
	if err != nil {
		return err
	}
	return c.gate.finish()
}

// scan stops at the first key.
func (c *checker) scan(ctx context.Context) error {
	decoder, err := c.body.Coding.open(c.gate, c.window)
	if err != nil {
		return err
	}
	stream := c.gate.detector().NewStream(c.gate.pace)
	buffer := make([]byte, pieceSize)
	for {
		n, err := decoder.Read(buffer)
		if c.body.Decoded != nil {
			_, _ = c.body.Decoded.Write(buffer[:n]) // It only watches.
		}
		if err == io.EOF {
			stream.Last(buffer[:n])
			return expectEnd(c.gate)
		}
		if err != nil {
			return err
		}
		clean := stream.Next(buffer[:n])
		if err := c.gate.noteDecoded(n, len(clean)); err != nil {
			return err
		}
		if err := ctx.Err(); err != nil { // A few bytes may decode to gigabytes.
			return err
		}
	}
}

// mask decodes the body again from its start, all of which the gate still has.
func (c *checker) mask() error {
	c.body.Masker.Found(c.gate.key) // It may lie in a comment, which is left out.
	decoder, err := c.body.Coding.open(c.gate.rewind(), c.window)
	if err != nil {
		return err
	}
	c.gate.decide(Masked)
	_, err = io.Copy(c.gate.out, c.body.Masker.Reader(decoder, c.gate.pace))
	return err
}
