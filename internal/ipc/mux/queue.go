package mux

import "sync"

const blockSize = 4 << 10

type block struct {
	data [blockSize]byte
	next *block
}

var blocks = sync.Pool{New: func() any { return new(block) }}

// A queue holds a stream's unread bytes. Unlike a bytes.Buffer, it takes no memory once it is empty.
type queue struct {
	first, last *block
	start       int // of the unread bytes in first
	size        int
}

func (q *queue) write(data []byte) {
	for len(data) > 0 {
		end := (q.start + q.size) % blockSize
		if end == 0 {
			q.addBlock()
		}
		n := copy(q.last.data[end:], data)
		q.size += n
		data = data[n:]
	}
}

func (q *queue) addBlock() {
	added := blocks.Get().(*block)
	if q.first == nil {
		q.first = added
	} else {
		q.last.next = added
	}
	q.last = added
}

func (q *queue) read(p []byte) (count int) {
	for count < len(p) && q.size > 0 {
		n := copy(p[count:], q.first.data[q.start:min(blockSize, q.start+q.size)])
		count += n
		q.start += n
		q.size -= n
		if q.start == blockSize || q.size == 0 {
			q.dropBlock()
		}
	}
	return count
}

func (q *queue) dropBlock() {
	done := q.first
	q.first = done.next
	q.start = 0
	if q.first == nil {
		q.last = nil
	}
	done.next = nil
	blocks.Put(done)
}
