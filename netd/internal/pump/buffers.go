package pump

import (
	"sync"
	"sync/atomic"
)

const (
	largeBuffer, smallBuffer = 64 << 10, 4 << 10

	// maxLargeBuffers is how many copies of streams at once get a large buffer. The others get a small one.
	maxLargeBuffers = 64
)

var (
	largeBuffers = sync.Pool{New: func() any { return new([largeBuffer]byte) }}
	smallBuffers = sync.Pool{New: func() any { return new([smallBuffer]byte) }}
	largeInUse   atomic.Int32
)

// takeBuffer returns a buffer for a piece of a stream.
func takeBuffer() []byte {
	if largeInUse.Load() >= maxLargeBuffers {
		return takeSmallBuffer()
	}
	return takeLargeBuffer()
}

func takeSmallBuffer() []byte { return smallBuffers.Get().(*[smallBuffer]byte)[:] }

// takeLargeBuffer returns a buffer that holds any datagram.
func takeLargeBuffer() []byte {
	largeInUse.Add(1)
	return largeBuffers.Get().(*[largeBuffer]byte)[:]
}

// returnBuffer takes any slice from the start of a buffer, or nil.
func returnBuffer(buffer []byte) {
	switch cap(buffer) {
	case largeBuffer:
		largeInUse.Add(-1)
		largeBuffers.Put((*[largeBuffer]byte)(buffer[:largeBuffer]))
	case smallBuffer:
		smallBuffers.Put((*[smallBuffer]byte)(buffer[:smallBuffer]))
	}
}
