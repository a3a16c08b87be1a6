// Package mappings sends the host what has been written through a share's shared mappings, before a lock is given up.
// It trusts the kernel.
package mappings

import (
	"runtime"
	"sync"

	"golang.org/x/sys/unix"
)

// A Node is a regular file in a share.
type Node interface {
	OpenInMountClone(flags uint64) (int, error)

	// DropPages writes the dirty ones too, but does not wait for those that the kernel is sending already.
	DropPages()
}

// Files are those of a share that are open for reading and writing. Only they can have dirty pages.
type Files[Open comparable] struct {
	mu       sync.Mutex
	open     map[Open]Node
	flushers map[uint32]bool // the server's own threads that are in Flush
}

// Add notes that a node has been opened.
func (m *Files[Open]) Add(f Open, n Node) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.open == nil {
		m.open = map[Open]Node{}
		m.flushers = map[uint32]bool{}
	}
	m.open[f] = n
}

// Remove ignores a file that was never added.
func (m *Files[Open]) Remove(f Open) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.open, f)
}

// IsFlusher reports whether a thread's opens are Flush's own.
func (m *Files[Open]) IsFlusher(thread uint32) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.flushers[thread]
}

func (m *Files[Open]) setFlusher(thread uint32, flushing bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if flushing {
		m.flushers[thread] = true
	} else {
		delete(m.flushers, thread)
	}
}

func (m *Files[Open]) nodes() map[Node]bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	nodes := map[Node]bool{}
	for _, n := range m.open {
		nodes[n] = true
	}
	return nodes
}

// Flush returns once the host has all that was written through mappings, since a lock can stand for any file.
// Its error is that of the locked file.
func (m *Files[Open]) Flush(locked Node) (lockedErr error) {
	nodes := m.nodes()
	if len(nodes) == 0 {
		return nil
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	thread := uint32(unix.Gettid())
	m.setFlusher(thread, true)
	defer m.setFlusher(thread, false)
	for n := range nodes {
		err := writeBack(n)
		if n == locked {
			lockedErr = err
		}
	}
	return lockedErr
}

// writeBack opens and closes the file, since only a call on it waits for the pages that the kernel is sending already.
func writeBack(n Node) error {
	fd, err := n.OpenInMountClone(unix.O_RDONLY | unix.O_NONBLOCK)
	if err != nil {
		n.DropPages() // It has lost its name.
		return nil    //nolint:nilerr // That was no failure to write.
	}
	return unix.Close(fd)
}
