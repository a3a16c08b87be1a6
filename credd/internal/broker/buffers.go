package broker

import "sync"

// An exchange holds its buffer while it waits, so only the first few get the size that a fast download needs.
var wideBuffers, narrowBuffers = &buffers{size: 64 << 10}, &buffers{size: 16 << 10}

// buffersFor takes how many requests are in progress, this one included.
func buffersFor(active int64) *buffers {
	if active <= maxWide {
		return wideBuffers
	}
	return narrowBuffers
}

// buffers saves each exchange from making one.
type buffers struct {
	size  int
	spare sync.Pool
}

func (b *buffers) Get() []byte {
	if spare, ok := b.spare.Get().(*[]byte); ok {
		return *spare
	}
	return make([]byte, b.size)
}

func (b *buffers) Put(buffer []byte) { b.spare.Put(&buffer) }
