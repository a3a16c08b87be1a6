package broker

import "sync"

// An exchange holds its buffer while it waits, so only the first few get the size that a fast download needs.
var largeBuffers, smallBuffers = &bufferPool{size: 64 << 10}, &bufferPool{size: 16 << 10}

// buffersFor returns the pool for an exchange that is one of so many in progress.
func buffersFor(active int64) *bufferPool {
	if active <= maxFastExchanges {
		return largeBuffers
	}
	return smallBuffers
}

// A bufferPool saves each exchange from making a buffer.
type bufferPool struct {
	size  int
	spare sync.Pool
}

func (b *bufferPool) Get() []byte {
	if spare, ok := b.spare.Get().(*[]byte); ok {
		return *spare
	}
	return make([]byte, b.size)
}

func (b *bufferPool) Put(buffer []byte) { b.spare.Put(&buffer) }
