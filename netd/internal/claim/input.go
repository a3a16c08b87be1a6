package claim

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
	in.Reset(struct{ io.Reader }{in.guest})
}

func (in *input) release() {
	if in.Reader != nil {
		in.Reset(nil)
		readers.Put(in.Reader)
		in.Reader = nil
	}
}

// idle waits for the guest if all that it sent has been consumed. Slices of the buffer are invalid afterwards.
func (in *input) idle() {
	if in.await != nil && in.Buffered() == 0 {
		in.release()
		in.await()
		in.acquire()
	}
}
