package share

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/protect"
	"quoll/fsd/internal/tree"
	"quoll/internal/ipc/filewire"
	"quoll/schemas/files"
)

// maxHandles bounds the guest's open files, within fsd's limit on descriptors. Past it, EMFILE.
const maxHandles = 8000

// A handle is an open file or folder.
type handle struct {
	id       uint64
	fd       int
	node     *node
	writable bool
	listing  []cursor // what a folder has still to list
	base     handleBase

	writeOnly bool // as the guest asked; see openFlags
	appending bool // the descriptor has O_APPEND
}

// openFlags has a file that is to be written opened for reading too. A vet, a repeated append and a shared lock need that.
func openFlags(access files.Access) int {
	if access == files.Access_read {
		return unix.O_RDONLY
	}
	return unix.O_RDWR
}

// readyToChange judges a change to n, and then calls use with where to make it.
func (s *Server) readyToChange(n *node, use func(tree.Entry, protect.ContentCheck) error) error {
	return n.atPlace(toChange, func(f *folder, e tree.Entry, _ *tree.Stat) (err error) {
		var vet protect.ContentCheck
		if n.parent == nil {
			_, err = f.place.CheckChange(e, n.kind)
		} else if vet, err = f.place.Child(e.Name).CheckChange(e, n.kind); err == nil {
			err = s.copyUp(f, e.Name)
		}
		if err != nil {
			return err
		}
		return use(f.at(e.Name), vet)
	})
}

// openOnce opens regular files and folders only: opening a device can do anything.
func (s *Server) openOnce(n *node, access files.Access) (*handle, error) {
	if n.kind != tree.File && n.kind != tree.Dir {
		return nil, unix.EPERM
	}
	h := &handle{node: n, writable: access != files.Access_read, writeOnly: access == files.Access_write}
	open := func(e tree.Entry, vet protect.ContentCheck) (err error) {
		h.fd, err = e.Open(openFlags(access), 0)
		if errors.Is(err, unix.EACCES) && h.writeOnly && vet == nil {
			h.fd, err = e.Open(unix.O_WRONLY, 0)
		}
		if err != nil {
			return stale(err)
		}
		if err = n.is(h.fd); err != nil {
			tree.Close(h.fd)
		}
		return err
	}
	if h.writable {
		return h, s.readyToChange(n, open)
	}
	return h, n.atPlace(toRead, func(_ *folder, e tree.Entry, _ *tree.Stat) error { return open(e, nil) })
}

func (s *Server) open(n *node, access files.Access) (*handle, error) {
	if len(s.handles) >= s.maxHandles {
		return nil, unix.EMFILE
	}
	h, err := s.openOnce(n, access)
	if errors.Is(err, unix.ESTALE) && access == files.Access_read && n.pin != nil && n.pin.unlinked() {
		h.fd, err = n.pin.fd, nil
	}
	if err != nil {
		return nil, err
	}
	return s.adopt(h), nil
}

// answerOpen answers the guest's own request to open n.
func (s *Server) answerOpen(n *node, request files.Request, reply files.Reply) error {
	if request.Revalidate() && !n.admitOpen(request.Thread()) {
		return unix.ESTALE
	}
	h, err := s.open(n, request.Open())
	if err != nil {
		return err
	}
	s.noteOpen(h)
	reply.SetHandle(h.id)
	if request.Revalidate() {
		reply.SetStale(s.revalidate(h, maxVerifiedAtOpen))
	}
	if h.writable {
		if stat, err := tree.Fstat(h.fd); err == nil { // Zero is as safe.
			reply.SetSize(uint64(stat.Size))
		}
	}
	return nil
}

func (s *Server) adopt(h *handle) *handle {
	h.id = s.newID()
	s.handles[h.id], h.node.handles = h, append(h.node.handles, h)
	return h
}

func (s *Server) release(h *handle) error {
	delete(s.handles, h.id)
	h.node.handles = slices.DeleteFunc(h.node.handles, func(other *handle) bool { return other == h })
	if h.endListing(); slices.ContainsFunc(h.node.handles, func(other *handle) bool { return other.fd == h.fd }) {
		return nil // It was shared with a pin.
	}
	s.forgetLocks(h.fd)
	return unix.Close(h.fd)
}

// mayWrite judges what the file would be with data at offset, and cut there if there is none.
func (s *Server) mayWrite(h *handle, offset uint64, data []byte, cut bool) error {
	if !h.writable {
		return unix.EBADF
	}
	vet, err := s.mayChangeOpen(h)
	if vet == nil {
		return err
	}
	before := make([]byte, protect.MaxCheckedSize+1)
	size, err := unix.Pread(h.fd, before, 0)
	if err != nil {
		return err
	}
	start := int(min(offset, protect.MaxCheckedSize+1))
	after := make([]byte, start+len(data))
	if !cut && size > len(after) {
		after = make([]byte, size)
	}
	copy(after, before[:size])
	copy(after[start:], data)
	return vet(before[:size], after)
}

// writing comes just before the guest changes a file's contents, which its kernel may cache as it does so.
func (s *Server) writing(n *node) {
	s.causingWrite(n)
	s.forgetServed(n)
}

// answerHandle answers the requests that are about an open file or folder.
func (s *Server) answerHandle(request files.Request, reply files.Reply) error {
	h := s.handles[request.Handle()]
	if h == nil || h == h.node.pin {
		return unix.ESTALE
	}
	switch request.Which() {
	case files.Request_Which_read:
		if request.Read().Size() > filewire.MaxData {
			return unix.EINVAL
		}
		s.noteRead(h)
		size, err := unix.Pread(h.fd, s.buffer[:request.Read().Size()], int64(request.Read().Offset()))
		if err != nil {
			return err
		}
		s.noteServed(h.node, int64(request.Read().Offset()), s.buffer[:size])
		return reply.SetData(s.buffer[:size])
	case files.Request_Which_write:
		data, err := request.Write().Data()
		if err != nil {
			return unix.EINVAL
		} else if err := s.mayWrite(h, request.Write().Offset(), data, false); err != nil {
			return err
		} else if err := s.beforeWrite(h, request.Write().Offset(), len(data)); err != nil {
			return err
		} else if err := h.setAppending(false); err != nil {
			return err
		}
		s.writing(h.node)
		size, err := unix.Pwrite(h.fd, data, int64(request.Write().Offset()))
		reply.SetWritten(uint32(max(size, 0)))
		return err
	case files.Request_Which_append:
		return s.append(h, request.Append(), reply)
	case files.Request_Which_lock:
		return s.lock(h, request, reply)
	case files.Request_Which_testLock:
		return h.testLock(request, reply)
	case files.Request_Which_list:
		return s.list(h, request.List(), reply)
	case files.Request_Which_sync:
		return unix.Fsync(h.fd)
	default:
		if h.writable {
			s.causingWrite(h.node)
		}
		defer s.collect(h.node)
		return s.release(h)
	}
}
