// Package writebehind joins a file's small writes into one, in a share whose changes nobody on the host sees at once.
// It trusts its callers to flush a file before they use it in any other way.
package writebehind

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// maxBytes bounds one Buffer, and maxBuffers those of a share that hold anything. Together they are less than the
	// room that fsd vouches for.
	maxBytes   = 64 << 10
	maxBuffers = 64

	// maxDelay is how long a write may wait.
	maxDelay = 50 * time.Millisecond
)

// A File is open for writing on the host.
type File interface {
	WriteThrough(data []byte, offset int64) (uint32, syscall.Errno)
}

// A Set has the Buffers of one share that hold anything.
type Set struct {
	mu      sync.Mutex
	buffers map[*Buffer]bool
}

func (s *Set) add(b *Buffer) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.buffers) >= maxBuffers {
		return false
	}
	if s.buffers == nil {
		s.buffers = map[*Buffer]bool{}
	}
	s.buffers[b] = true
	return true
}

func (s *Set) remove(b *Buffer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.buffers, b)
}

// Flush flushes them all.
func (s *Set) Flush() {
	s.mu.Lock()
	buffers := slices.Collect(maps.Keys(s.buffers))
	s.mu.Unlock()
	for _, b := range buffers {
		b.Flush()
	}
}

// A Buffer has the bytes that wait to be written to one file. They follow one another, and came through one File.
type Buffer struct {
	// end is where the last write that waited ends.
	end atomic.Int64

	mu     sync.Mutex
	set    *Set
	file   File
	offset int64
	data   []byte
	timer  *time.Timer
	failed syscall.Errno
}

// Add reports whether it has taken a write. If it has not, the caller must flush the Buffer and make the write itself.
func (b *Buffer) Add(set *Set, file File, data []byte, offset int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	follows := file == b.file && offset == b.offset+int64(len(b.data))
	if !follows || len(b.data)+len(data) > maxBytes {
		b.flush()
	}
	if b.failed != 0 || len(data) == 0 || len(data) > maxBytes/2 {
		return false
	}
	if b.data == nil {
		if !set.add(b) {
			return false
		}
		b.set, b.file, b.offset = set, file, offset
		b.timer = time.AfterFunc(maxDelay, b.Flush)
	}
	b.data = append(b.data, data...)
	b.end.Store(max(b.end.Load(), offset+int64(len(data))))
	return true
}

// Flush writes what waits. If that fails, the error is kept for Finish.
func (b *Buffer) Flush() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.flush()
}

func (b *Buffer) flush() {
	if b.data == nil {
		return
	}
	b.timer.Stop()
	for len(b.data) > 0 && b.failed == 0 {
		written, errno := b.file.WriteThrough(b.data, b.offset)
		if errno == 0 && written == 0 {
			errno = syscall.EIO
		}
		b.failed = errno
		b.data = b.data[written:]
		b.offset += int64(written)
	}
	if b.failed != 0 {
		b.end.Store(0)
	}
	b.set.remove(b)
	b.data, b.file = nil, nil
}

// Finish is Flush for a call that can report an error. It returns that of any write which has failed since the last.
func (b *Buffer) Finish() syscall.Errno {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.flush()
	errno := b.failed
	b.failed = 0
	return errno
}

// MinSize returns a size that the file has at least, even if a reply that was on its way says less.
func (b *Buffer) MinSize() uint64 { return uint64(b.end.Load()) }

// Reset is Flush for a file that is about to be truncated or has been closed, so that MinSize no longer holds.
func (b *Buffer) Reset() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.flush()
	b.end.Store(0)
}
