package share

import (
	"errors"
	"math/bits"
	"slices"

	"golang.org/x/sys/unix"

	"quoll/schemas/files"
)

// inode keeps the numbers of a file system mounted inside the share apart from the share's own.
func (r *Root) inode(stat *unix.Stat_t) uint64 {
	return stat.Ino ^ bits.Reverse64(device(stat)^r.device)
}

func (r *Root) describe(stat *unix.Stat_t, reply files.Reply) error {
	attr, err := reply.NewAttr()
	if err != nil {
		return err
	}
	attr.SetInode(r.inode(stat))
	attr.SetMode(mode(stat))
	attr.SetLinks(uint32(stat.Nlink))
	attr.SetSize(uint64(stat.Size))
	attr.SetBlocks(uint64(stat.Blocks))
	attr.SetAtime(stat.Atim.Nano())
	attr.SetMtime(stat.Mtim.Nano())
	attr.SetCtime(stat.Ctim.Nano())
	return nil
}

func (r *Root) space(reply files.Reply) error {
	var stat unix.Statfs_t
	if err := unix.Fstatfs(r.FD, &stat); err != nil {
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
	if len(n.handles) == 0 {
		return n.atPlace(func(_ int, _ string, stat *unix.Stat_t) error { return n.root.describe(stat, reply) })
	}
	var stat unix.Stat_t
	if err := unix.Fstat(n.handles[0].fd, &stat); err != nil {
		return err
	}
	return n.root.describe(&stat, reply)
}

func (s *Server) setAttr(n *node, request files.Request, reply files.Reply) error {
	change, err := request.SetAttr()
	if err == nil && change.HasSize() {
		err = n.setSize(int64(change.Size()))
	}
	// A link cannot be opened, so its times stay as they are. tar and cp would fail if we said so.
	if err == nil && (change.HasAtime() || change.HasMtime()) && n.kind != unix.S_IFLNK {
		err = n.setTimes(change)
	}
	if err == nil && change.HasMode() {
		err = s.setMode(n, permissions(change.Mode()))
	}
	if err != nil {
		return err
	}
	return n.getAttr(reply)
}

// opened calls use with a descriptor of n. Landlock does not confine the calls that change
// attributes by path, so the jail allows only those that take one.
func (n *node) opened(forWriting bool, use func(fd int) error) error {
	if i := slices.IndexFunc(n.handles, func(h *handle) bool { return h.writable || !forWriting }); i >= 0 {
		return use(n.handles[i].fd)
	}
	fd, err := -1, error(unix.EACCES)
	if !forWriting {
		fd, err = n.open(files.Access_read)
	}
	if errors.Is(err, unix.EACCES) {
		fd, err = n.open(files.Access_write)
	}
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return use(fd)
}

func (n *node) setSize(size int64) error {
	return n.opened(true, func(fd int) error { return unix.Ftruncate(fd, size) })
}

func (n *node) setTimes(change files.Change) error {
	return n.opened(false, func(fd int) error {
		var stat unix.Stat_t
		if err := unix.Fstat(fd, &stat); err != nil {
			return err
		}
		if change.HasAtime() {
			stat.Atim = unix.NsecToTimespec(change.Atime())
		}
		if change.HasMtime() {
			stat.Mtim = unix.NsecToTimespec(change.Mtime())
		}
		return setTimes(fd, [2]unix.Timespec{stat.Atim, stat.Mtim})
	})
}

// setMode keeps open a file that its owner could not open again, so that the mode can be put back.
func (s *Server) setMode(n *node, mode uint32) error {
	if mode&unix.S_IRUSR == 0 && n.pin == nil {
		n.pin, _ = s.open(n, files.Access_read) // Without it, only the host can put the mode back.
	}
	err := n.opened(false, func(fd int) error { return unix.Fchmod(fd, mode) })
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
