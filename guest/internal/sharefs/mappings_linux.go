package sharefs

import (
	"runtime"
	"sync"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"golang.org/x/sys/unix"

	"quoll/schemas/files"
)

// mappableFiles are those of a share that are open for reading and writing. Only they can have dirty pages.
type mappableFiles struct {
	mu       sync.Mutex
	open     map[*file]bool
	flushers map[uint32]bool // the server's own threads that are in flush
}

func (m *mappableFiles) add(f *file) {
	if f.access != files.Access_readWrite {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.open == nil {
		m.open = map[*file]bool{}
		m.flushers = map[uint32]bool{}
	}
	m.open[f] = true
}

func (m *mappableFiles) remove(f *file) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.open, f)
}

func (m *mappableFiles) isFlusher(thread uint32) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.flushers[thread]
}

func (m *mappableFiles) setFlusher(thread uint32, flushing bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if flushing {
		m.flushers[thread] = true
	} else {
		delete(m.flushers, thread)
	}
}

func (m *mappableFiles) nodes() map[*node]bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	nodes := map[*node]bool{}
	for f := range m.open {
		nodes[f.node] = true
	}
	return nodes
}

// flush returns once the host has all that was written through mappings, since a lock can stand for any file.
// Its error is that of the locked file.
func (m *mappableFiles) flush(locked *node) (errno syscall.Errno) {
	nodes := m.nodes()
	if len(nodes) == 0 {
		return 0
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	thread := uint32(unix.Gettid())
	m.setFlusher(thread, true)
	defer m.setFlusher(thread, false)
	for n := range nodes {
		err := n.writeBack()
		if n == locked {
			errno = fs.ToErrno(err)
		}
	}
	return errno
}

// writeBack opens and closes the file, since only a call on it waits for the pages that the kernel is sending already.
func (n *node) writeBack() error {
	fd, err := n.openInMountClone(unix.O_RDONLY | unix.O_NONBLOCK)
	if err != nil {
		// It has lost its name. Dropping its pages writes them too.
		n.invalidate(everything)
		return nil //nolint:nilerr // That was no failure to write.
	}
	return unix.Close(fd)
}
