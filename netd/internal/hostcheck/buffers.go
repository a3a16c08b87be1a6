package hostcheck

import (
	"bufio"
	"io"
	"sync"
)

// bufferSize is what is read from the guest at once.
const bufferSize = 32 << 10

var readers = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, bufferSize) }}

// An input is what the guest sends. It has no buffer while the connection is idle.
type input struct {
	*bufio.Reader
	guest io.Reader
	await func()
}

func (in *input) acquire() {
	in.Reader = readers.Get().(*bufio.Reader)
	in.Reset(struct{ io.Reader }{in.guest}) // Hiding its WriteTo keeps every read in our buffer.
}

func (in *input) release() {
	if in.Reader != nil {
		in.Reset(nil)
		readers.Put(in.Reader)
		in.Reader = nil
	}
}

// awaitData waits for the guest if all that it sent has been consumed. Slices of the buffer are invalid afterwards.
func (in *input) awaitData() {
	if in.await != nil && in.Buffered() == 0 {
		in.release()
		in.await()
		in.acquire()
	}
}

// buffered returns all that has been read and not consumed.
func (in *input) buffered() []byte {
	data, _ := in.Peek(in.Buffered()) // It cannot fail for what is buffered.
	return data
}

// An output is the far side. It can be sent bytes before they have been consumed from the input, and then skips them
// when they are written again.
type output struct {
	to    io.Writer
	ahead int // how many bytes of the next writes have been sent already
}

// sendAhead takes all that is buffered in the input, from the start.
func (o *output) sendAhead(buffered []byte) error {
	if len(buffered) <= o.ahead {
		return nil
	}
	_, err := o.to.Write(buffered[o.ahead:])
	o.ahead = len(buffered)
	return err
}

func (o *output) Write(p []byte) (int, error) {
	skipped := min(o.ahead, len(p))
	o.ahead -= skipped
	if skipped == len(p) {
		return skipped, nil
	}
	n, err := o.to.Write(p[skipped:])
	return skipped + n, err
}
