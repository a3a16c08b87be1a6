package share

import (
	"errors"
	"math/bits"
	"slices"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/protect"
	"quoll/fsd/internal/tree"
	"quoll/schemas/files"
)

// inode keeps the numbers of a file system mounted inside the share apart from the share's own.
func (r *Root) inode(stat *tree.Stat) uint64 {
	return stat.Ino ^ bits.Reverse64(stat.Device()^r.device)
}

func (n *node) describe(stat *tree.Stat, reply files.Reply) error {
	attr, err := reply.NewAttr()
	if err != nil {
		return err
	}
	// A file with another name can be changed through that, in a folder that is not watched.
	attr.SetWatched((n.parent == nil || n.parent.watched) && (n.watched || n.kind != tree.Dir && stat.Nlink <= 1))
	n.cache.told = stampOf(stat)
	attr.SetInode(n.number)
	attr.SetMode(stat.FullMode())
	attr.SetLinks(uint32(stat.Nlink))
	attr.SetSize(uint64(stat.Size))
	attr.SetBlocks(uint64(stat.Blocks))
	attr.SetAtime(stat.Atim.Nano())
	attr.SetMtime(stat.Mtim.Nano())
	attr.SetCtime(stat.Ctim.Nano())
	return nil
}

func (s *Server) space(r *Root, reply files.Reply) error {
	var stat unix.Statfs_t
	if err := s.statSpace(r, &stat); err != nil {
		return err
	}
	space, err := reply.NewSpace()
	if err != nil {
		return err
	}
	space.SetBlockSize(uint32(stat.Bsize))
	space.SetBlocks(stat.Blocks)
	space.SetBlocksFree(stat.Bavail)
	space.SetFiles(stat.Files)
	space.SetFilesFree(stat.Ffree)
	return nil
}

// getAttr goes through a handle if there is one, which still works once the file has no name.
func (n *node) getAttr(reply files.Reply) error {
	if n.kept != nil {
		return n.describe(n.kept.stat, reply)
	} else if len(n.handles) == 0 {
		return n.atPlace(toRead, func(_ *folder, _ tree.Entry, stat *tree.Stat) error { return n.describe(stat, reply) })
	}
	stat, err := tree.Fstat(n.handles[0].fd)
	if err != nil {
		return err
	}
	return n.describe(stat, reply)
}

func (s *Server) setAttr(n *node, request files.Request, reply files.Reply) error {
	change, err := request.SetAttr()
	// A link cannot be opened, so its times stay as they are. tar and cp would fail if we said so.
	hasTimes := (change.HasAtime() || change.HasMtime()) && n.kind != tree.Symlink
	s.causing(n.parent, n.name)
	s.causing(n, "")
	if err == nil && change.HasSize() {
		err = s.setSize(n, change.Size())
	}
	if err == nil && (hasTimes || change.HasMode()) {
		err = s.mayChangeAttributes(n)
	}
	if err == nil && hasTimes {
		err = s.setTimes(n, change)
	}
	if err == nil && change.HasMode() {
		err = s.setMode(n, tree.Permissions(uint32(change.Mode())))
	}
	if err != nil {
		return err
	}
	return n.getAttr(reply)
}

func (s *Server) mayChangeAttributes(n *node) error {
	i := slices.IndexFunc(n.handles, func(h *handle) bool { return h.writable || h.unlinked() })
	if i < 0 {
		return s.readyToChange(n, func(tree.Entry, protect.ContentCheck) error { return nil })
	}
	_, err := s.mayChangeOpen(n.handles[i])
	return err
}

// mayChmod judges what a file's own place does not show.
func (s *Server) mayChmod(h *handle, mode uint32) error {
	const readAndSearch = unix.S_IRUSR | unix.S_IXUSR
	if h.node.kind != tree.Dir {
		return s.checkOtherNames(h)
	}
	if mode&readAndSearch == readAndSearch {
		return nil
	}
	place := h.node.root.Rules.Root()
	place.Path = h.node.path()
	return place.CheckNotShareRoot(h.fd)
}

// opened calls use with a handle of n. Landlock does not confine the calls that change
// attributes by path, so the jail allows only those that take a descriptor.
func (s *Server) opened(n *node, forWriting bool, use func(*handle) error) error {
	if i := slices.IndexFunc(n.handles, func(h *handle) bool { return h.writable || !forWriting }); i >= 0 {
		return use(n.handles[i])
	}
	h, err := (*handle)(nil), error(unix.EACCES)
	if !forWriting {
		h, err = s.openOnce(n, files.Access_read)
	}
	if errors.Is(err, unix.EACCES) {
		h, err = s.openOnce(n, files.Access_write)
	}
	if err != nil {
		return err
	}
	defer tree.Close(h.fd)
	return use(h)
}

func (s *Server) setSize(n *node, size uint64) error {
	return s.opened(n, true, func(h *handle) error {
		if err := s.mayWrite(h, size, nil, true); err != nil {
			return err
		} else if err := s.beforeChangeFrom(h, size); err != nil {
			return err
		}
		s.writing(h.node)
		return unix.Ftruncate(h.fd, int64(size))
	})
}

func (s *Server) setTimes(n *node, change files.Change) error {
	return s.opened(n, false, func(h *handle) error {
		stat, err := tree.Fstat(h.fd)
		if err != nil {
			return err
		}
		if change.HasAtime() {
			stat.Atim = unix.NsecToTimespec(change.Atime())
		}
		if change.HasMtime() {
			stat.Mtim = unix.NsecToTimespec(change.Mtime())
		}
		return tree.SetTimes(h.fd, [2]unix.Timespec{stat.Atim, stat.Mtim})
	})
}

// setMode keeps open a file that its owner could not open again, so that the mode can be put back.
func (s *Server) setMode(n *node, mode uint32) error {
	if err := n.beforeChmod(); err != nil {
		return err
	}
	if mode&unix.S_IRUSR == 0 && n.pin == nil {
		n.pin, _ = s.open(n, files.Access_read) // Without it, only the host can put the mode back.
	}
	err := s.opened(n, false, func(h *handle) error {
		if err := s.mayChmod(h, mode); err != nil {
			return err
		}
		return unix.Fchmod(h.fd, mode)
	})
	if err == nil && mode&unix.S_IRUSR != 0 {
		s.unpin(n)
	}
	return err
}

func (s *Server) unpin(n *node) {
	if n.pin != nil {
		_ = s.release(n.pin) // Nothing was written through it.
		n.pin = nil
	}
}
