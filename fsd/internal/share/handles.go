package share

import (
	"golang.org/x/sys/unix"

	"quoll/fsd/internal/tree"
	"quoll/fsd/internal/vfs"
	"quoll/internal/lockset"
	"quoll/schemas/files"
)

// These bound the bytes that are worth reading again to check the guest's cache of a file. Past them, the guest is
// told to drop its cache.
const (
	maxVerifiedAtOpen = 512 << 20
	maxVerifiedAtLock = 1 << 20
)

func (s *Server) open(n *vfs.Node, request files.Request, reply files.Reply) error {
	if request.Revalidate() && !s.moves.admitOpen(n, request.Thread()) {
		return unix.ESTALE
	}
	h, err := s.fs.Open(n, request.Open())
	if err != nil {
		return err
	}
	s.fs.NoteOpen(h)
	reply.SetHandle(h.ID)
	if request.Revalidate() {
		reply.SetStale(s.revalidate(h, maxVerifiedAtOpen))
	}
	if request.Revalidate() && !h.Writable {
		return s.sendSmallFile(h, reply)
	}
	if h.Writable {
		// The guest takes this for a size that the file has had, so zero is safe too.
		if stat, err := tree.Fstat(h.FD); err == nil {
			reply.SetSize(uint64(stat.Size))
		}
	}
	return nil
}

// maxSentAtOpen bounds a file that comes with the answer to its open.
const maxSentAtOpen = 32 << 10

// sendSmallFile saves the guest a read, if it has none of the file and nobody in it is writing that.
func (s *Server) sendSmallFile(h *vfs.Handle, reply files.Reply) error {
	n := h.Node
	if n.Kind != tree.File || !n.Cache.IsEmpty() || n.HasWriter() {
		return nil
	}
	stat, err := tree.Fstat(h.FD)
	if err != nil || stat.Size == 0 || stat.Size > maxSentAtOpen || !n.Cache.SameAttributes(stat) {
		return nil //nolint:nilerr // The guest reads it, and learns of the error then.
	}
	if data, err := s.readAt(h, 0, uint32(stat.Size)); err == nil && len(data) == int(stat.Size) {
		return reply.SetData(data)
	}
	return nil
}

// revalidate reports whether the guest must drop its cache of the file, and assumes that it will.
func (s *Server) revalidate(h *vfs.Handle, maxBytes int) (stale bool) {
	cache := &h.Node.Cache
	stat, err := tree.Fstat(h.FD)
	if err == nil && cache.SameAttributes(stat) && (h.WriteOnly || cache.SameContents(h.FD, stat, maxBytes, s.buffer)) {
		return false
	}
	s.checksums.NoteDropped(cache)
	return true
}

// answerHandle answers the requests that are about an open file or directory.
func (s *Server) answerHandle(request files.Request, reply files.Reply) error {
	h, err := s.fs.Handle(request.Handle())
	if err != nil {
		return err
	}
	switch request.Which() {
	case files.Request_Which_read:
		return s.read(h, request, reply)
	case files.Request_Which_write:
		return s.write(h, request, reply)
	case files.Request_Which_append:
		return s.append(h, request, reply)
	case files.Request_Which_allocate:
		s.beforeWrite(h.Node)
		return s.fs.Allocate(h, request.Allocate().Mode(), request.Allocate().Offset(), request.Allocate().Length())
	case files.Request_Which_lock:
		return s.lock(h, request, reply)
	case files.Request_Which_testLock:
		return testLock(h, request, reply)
	case files.Request_Which_list:
		return s.list(h, request.List(), int(request.WithFound()), reply)
	case files.Request_Which_sync:
		return unix.Fsync(h.FD)
	case files.Request_Which_close:
		if h.Writable {
			s.watches.expectWrite(h.Node)
		}
		return s.fs.Close(h)
	default:
		return unix.EOPNOTSUPP
	}
}

func (s *Server) read(h *vfs.Handle, request files.Request, reply files.Reply) error {
	if err := s.checkReadSize(request); err != nil {
		return err
	}
	data, err := s.readAt(h, int64(request.Read().Offset()), request.Read().Size())
	if err != nil {
		return err
	}
	return s.putData(request, reply, data)
}

// readAt returns bytes that the guest is to cache. They are good until the server's buffer is next used.
func (s *Server) readAt(h *vfs.Handle, offset int64, size uint32) ([]byte, error) {
	s.fs.NoteRead(h)
	read, err := unix.Pread(h.FD, s.buffer[:size], offset)
	if err != nil {
		return nil, err
	}
	s.checksums.NoteRead(&h.Node.Cache, offset, s.buffer[:read])
	return s.buffer[:read], nil
}

func (s *Server) write(h *vfs.Handle, request files.Request, reply files.Reply) error {
	data, err := s.dataOf(request, request.Write().Data)
	if err != nil {
		return err
	}
	s.beforeWrite(h.Node)
	const appending = false
	written, err := s.fs.Write(h, request.Write().Offset(), data, appending)
	if err != nil {
		return err
	}
	reply.SetMayDefer(h.Node.Share.InReview() && s.fs.Quota.IsRoomy())
	reply.SetWritten(uint32(written))
	return nil
}

// beforeWrite must come just before the guest changes a file's contents, which its kernel may cache as it does so.
func (s *Server) beforeWrite(n *vfs.Node) {
	s.watches.expectWrite(n)
	s.checksums.Forget(&n.Cache)
}

func decodeLock(l files.Lock) lockset.Lock {
	return lockset.Lock{Type: lockset.Type(l.Type()), Start: l.Start(), End: l.End()}
}

func (s *Server) lock(h *vfs.Handle, request files.Request, reply files.Reply) error {
	wanted, err := request.Lock()
	if err != nil {
		return unix.EINVAL
	}
	if wanted.Flock() {
		err = h.Flock(decodeLock(wanted))
	} else {
		err = s.fs.LockRange(h, decodeLock(wanted))
	}
	if err != nil {
		return err
	}
	if request.Revalidate() {
		reply.SetStale(s.revalidate(h, maxVerifiedAtLock))
	}
	return nil
}

func testLock(h *vfs.Handle, request files.Request, reply files.Reply) error {
	wanted, err := request.TestLock()
	if err != nil {
		return unix.EINVAL
	}
	conflict, err := h.TestRange(decodeLock(wanted))
	if err != nil {
		return err
	}
	found, err := reply.NewLock()
	if err != nil {
		return err
	}
	found.SetType(files.LockType(conflict.Type))
	found.SetStart(conflict.Start)
	found.SetEnd(conflict.End)
	return nil
}
