package share

import (
	"golang.org/x/sys/unix"

	"quoll/fsd/internal/tree"
	"quoll/internal/lockset"
	"quoll/schemas/files"
)

// maxLocks bounds the byte ranges that a guest can have the host's kernel keep locked. Past it, ENOLCK.
// A flock needs no limit of its own, since a handle has at most one.
const maxLocks = 4096

// locking is the Server's account of the locked ranges. The locks themselves are the kernel's, and end with their descriptor.
type locking struct {
	rangesByFD map[int]lockset.Set // Handles can share a descriptor.
	rangeCount int
}

// sharesLocks is false where the guest cannot write the host's files, and so must not hold up those who do.
func (r *Root) sharesLocks() bool { return r.Writable && r.Layer == nil }

func (h *handle) checkLock(request files.Lock) (lockset.Lock, error) {
	l := lockset.Lock{Type: lockset.Type(request.Type()), Start: request.Start(), End: request.End()}
	if !h.node.root.sharesLocks() {
		return l, unix.ENOLCK
	} else if !l.Valid() || h.node.kind != tree.File {
		return l, unix.EINVAL
	}
	return l, nil
}

// lock never waits.
func (s *Server) lock(h *handle, request files.Request, reply files.Reply) error {
	asked, err := request.Lock()
	if err != nil {
		return unix.EINVAL
	}
	l, err := h.checkLock(asked)
	if err != nil {
		return err
	}
	if asked.Flock() {
		err = tree.Flock(h.fd, l.Type)
	} else {
		err = s.lockRange(h.fd, l)
	}
	if err == nil && request.Revalidate() {
		reply.SetStale(s.revalidate(h, maxVerifiedAtLock))
	}
	return err
}

func (s *Server) lockRange(fd int, l lockset.Lock) error {
	after := s.rangesByFD[fd].With(l)
	count := s.rangeCount - len(s.rangesByFD[fd]) + len(after)
	if count > s.maxLocks {
		return unix.ENOLCK
	}
	if err := tree.LockRange(fd, l); err != nil {
		return err
	}
	s.rangesByFD[fd], s.rangeCount = after, count
	return nil
}

func (h *handle) testLock(request files.Request, reply files.Reply) error {
	asked, err := request.TestLock()
	if err != nil {
		return unix.EINVAL
	}
	l, err := h.checkLock(asked)
	if err != nil {
		return err
	}
	if l, err = tree.TestRange(h.fd, l); err != nil {
		return err
	}
	found, err := reply.NewLock()
	if err != nil {
		return err
	}
	found.SetType(files.LockType(l.Type))
	found.SetStart(l.Start)
	found.SetEnd(l.End)
	return nil
}

// forgetLocks follows the closing of a descriptor.
func (s *Server) forgetLocks(fd int) {
	s.rangeCount -= len(s.rangesByFD[fd])
	delete(s.rangesByFD, fd)
}
