package share

import (
	"golang.org/x/sys/unix"

	"quoll/fsd/internal/tree"
	"quoll/fsd/internal/vfs"
	"quoll/internal/ipc/filewire"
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
	if h.Writable {
		// The guest takes this for a size that the file has had, so zero is safe too.
		if stat, err := tree.Fstat(h.FD); err == nil {
			reply.SetSize(uint64(stat.Size))
		}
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
		return s.read(h, request.Read(), reply)
	case files.Request_Which_write:
		return s.write(h, request.Write(), reply)
	case files.Request_Which_append:
		return s.append(h, request.Append(), reply)
	case files.Request_Which_lock:
		return s.lock(h, request, reply)
	case files.Request_Which_testLock:
		return testLock(h, request, reply)
	case files.Request_Which_list:
		return s.list(h, request.List(), reply)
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

func (s *Server) read(h *vfs.Handle, request files.Request_read, reply files.Reply) error {
	if request.Size() > filewire.MaxData {
		return unix.EINVAL
	}
	s.fs.NoteRead(h)
	offset := int64(request.Offset())
	size, err := unix.Pread(h.FD, s.buffer[:request.Size()], offset)
	if err != nil {
		return err
	}
	data := s.buffer[:size]
	s.checksums.NoteRead(&h.Node.Cache, offset, data)
	return reply.SetData(data)
}

func (s *Server) write(h *vfs.Handle, request files.Request_write, reply files.Reply) error {
	data, err := request.Data()
	if err != nil {
		return unix.EINVAL
	}
	const appending = false
	if err := s.fs.PrepareWrite(h, request.Offset(), data, appending); err != nil {
		return err
	}
	s.beforeWrite(h.Node)
	written, err := unix.Pwrite(h.FD, data, int64(request.Offset()))
	if err != nil {
		return err
	}
	reply.SetWritten(uint32(written))
	return nil
}

// beforeWrite must come just before the guest changes a file's contents, which its kernel may cache as it does so.
func (s *Server) beforeWrite(n *vfs.Node) {
	s.watches.expectWrite(n)
	s.checksums.Forget(&n.Cache)
}

func (s *Server) list(h *vfs.Handle, rewind bool, reply files.Reply) error {
	page, err := s.fs.List(h, rewind, s.buffer[:vfs.ListBufferSize])
	if err != nil {
		return err
	}
	reply.SetLast(page.IsLast)
	if page.HasStat {
		if err := putAttr(reply, h.Node, &page.Stat); err != nil {
			return err
		}
	}
	entries, err := reply.NewEntries(int32(len(page.Entries)))
	if err != nil {
		return err
	}
	for i, found := range page.Entries {
		entry := entries.At(i)
		entry.SetInode(found.Inode)
		entry.SetMode(found.Kind)
		if err := entry.SetName([]byte(found.Name)); err != nil {
			return err
		}
	}
	return nil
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
