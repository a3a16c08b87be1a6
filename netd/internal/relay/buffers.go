package relay

import (
	"sync"
	"sync/atomic"

	"quoll/netd/internal/nic"
)

// What a connection can pin in netd falls as there are more of them, and one that is idle holds no buffer.
const (
	// Only so many copies at once get a large buffer. The others make do.
	maxLargeBuffers, largeBuffer, smallBuffer = 64, 64 << 10, 4 << 10
	// crowd is how many connections a guest has before new ones get the least.
	crowd = 128
)

// windowFor returns what netstack may hold, in each direction, for a connection that is opened beside so many others.
func windowFor(others int) int64 {
	switch {
	case others < 16:
		return nic.MaxBuffer
	case others < crowd:
		return 32 << 10
	}
	return 8 << 10
}

var (
	largeBuffers = sync.Pool{New: func() any { return new([largeBuffer]byte) }}
	smallBuffers = sync.Pool{New: func() any { return new([smallBuffer]byte) }}
	largeInUse   atomic.Int32
)

// takeBuffer returns one for a piece of a stream.
func takeBuffer() []byte {
	if largeInUse.Load() >= maxLargeBuffers {
		return takeSmallBuffer()
	}
	return takeLargeBuffer()
}

func takeSmallBuffer() []byte { return smallBuffers.Get().(*[smallBuffer]byte)[:] }

// takeLargeBuffer returns one that holds any datagram.
func takeLargeBuffer() []byte {
	largeInUse.Add(1)
	return largeBuffers.Get().(*[largeBuffer]byte)[:]
}

func returnBuffer(buffer []byte) {
	switch cap(buffer) {
	case largeBuffer:
		largeInUse.Add(-1)
		largeBuffers.Put((*[largeBuffer]byte)(buffer[:largeBuffer]))
	case smallBuffer:
		smallBuffers.Put((*[smallBuffer]byte)(buffer[:smallBuffer]))
	}
}
