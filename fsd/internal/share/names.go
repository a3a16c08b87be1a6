package share

import (
	"errors"

	"golang.org/x/sys/unix"

	"quoll/schemas/files"
)

// permissions drops setuid and setgid.
func permissions(mode uint16) uint32 { return uint32(mode) & 0o1777 }

// An entry is a checked name in an open folder.
type entry struct {
	folder *node
	fd     int
	name   string
}

func (e entry) stat() (*unix.Stat_t, error) {
	var stat unix.Stat_t
	return &stat, unix.Fstatat(e.fd, e.name, &stat, unix.AT_SYMLINK_NOFOLLOW)
}

func (n *node) withEntry(name []byte, use func(entry) error) error {
	checked, err := checkName(name)
	if err != nil {
		return err
	}
	return n.inFolder(func(fd int) error { return use(entry{n, fd, checked}) })
}

// answerName answers the requests that are about a name in a folder.
func (s *Server) answerName(folder *node, request files.Request, reply files.Reply) error {
	name, err := request.Name()
	if err != nil {
		return unix.EINVAL
	}
	return folder.withEntry(name, func(e entry) error {
		var err error
		switch request.Which() {
		case files.Request_Which_remove:
			return s.remove(e, 0)
		case files.Request_Which_removeFolder:
			return s.remove(e, unix.AT_REMOVEDIR)
		case files.Request_Which_rename:
			return s.rename(e, request.Rename())
		case files.Request_Which_create:
			return s.create(e, request.Create(), reply)
		case files.Request_Which_lookup:
		case files.Request_Which_makeFolder:
			err = unix.Mkdirat(e.fd, e.name, permissions(request.MakeFolder()))
		case files.Request_Which_symlink:
			target, _ := request.Symlink() // An empty one is refused.
			err = unix.Symlinkat(string(target), e.fd, e.name)
		case files.Request_Which_link:
			err = s.link(e, request.Link())
		default:
			err = unix.EOPNOTSUPP
		}
		if err == nil {
			_, err = s.lookUp(e, reply)
		}
		return err
	})
}

func (s *Server) lookUp(e entry, reply files.Reply) (*node, error) {
	stat, err := e.stat()
	if err != nil {
		return nil, err
	}
	return s.introduce(e, stat, reply)
}

// introduce answers with the node for the file that stat describes.
func (s *Server) introduce(e entry, stat *unix.Stat_t, reply files.Reply) (*node, error) {
	n, err := s.remember(e.folder, e.name, stat)
	if err != nil {
		return nil, err
	}
	reply.SetNode(n.id)
	return n, n.root.describe(stat, reply)
}

func (s *Server) create(e entry, how files.Request_create, reply files.Reply) error {
	if len(s.handles) >= s.maxHandles {
		return unix.EMFILE
	}
	// Always exclusive, so that nothing is opened before its kind is known.
	fd, err := unix.Openat(e.fd, e.name, openFlags(how.Access())|unix.O_CREAT|unix.O_EXCL, permissions(how.Mode()))
	if errors.Is(err, unix.EEXIST) && !how.Exclusive() {
		return s.openExisting(e, how, reply)
	} else if err != nil {
		return err
	}
	var stat unix.Stat_t
	var n *node
	if err = unix.Fstat(fd, &stat); err == nil {
		delete(s.byIdentity, identify(e.folder.root, &stat)) // A new file, whoever had its inode before.
		n, err = s.introduce(e, &stat, reply)
	}
	if err != nil {
		_ = unix.Close(fd)
		return err
	}
	reply.SetHandle(s.adopt(n, fd, how.Access()).id)
	return nil
}

// openExisting is for a file that the host has made since the guest looked.
func (s *Server) openExisting(e entry, how files.Request_create, reply files.Reply) error {
	n, err := s.lookUp(e, reply)
	if err != nil {
		return err
	}
	var h *handle
	if n.kind != unix.S_IFREG {
		err = unix.ESTALE
	} else if how.Truncate() {
		err = errors.Join(n.setSize(0), n.getAttr(reply))
	}
	if err == nil {
		h, err = s.open(n, how.Access())
	}
	if err != nil {
		s.forget(n.id, 1)
		return err
	}
	reply.SetHandle(h.id)
	return nil
}

// inSameShare keeps a file from gaining a name in a share with other rules.
func (s *Server) inSameShare(e entry, id uint64) (*node, error) {
	n, err := s.node(id)
	if err == nil && n.root != e.folder.root {
		return nil, unix.EXDEV
	}
	return n, err
}

func (s *Server) link(e entry, id uint64) error {
	source, err := s.inSameShare(e, id)
	if err != nil {
		return err
	}
	return source.atPlace(func(folder int, name string, _ *unix.Stat_t) error { return unix.Linkat(folder, name, e.fd, e.name, 0) })
}

func (s *Server) remove(e entry, flags int) error {
	stat, err := e.stat()
	if err == nil {
		err = unix.Unlinkat(e.fd, e.name, flags)
	}
	if err == nil {
		s.gone(e.folder.root, stat)
	}
	return err
}

func (s *Server) rename(from entry, request files.Request_rename) error {
	folder, err := s.inSameShare(from, request.Folder())
	if err != nil {
		return err
	}
	name, _ := request.Name() // An empty one is refused.
	return folder.withEntry(name, func(to entry) error {
		flags, known := renameFlags[request.How()]
		if !known {
			return unix.EINVAL
		}
		replaced, absent := to.stat()
		if err := rename(from.fd, from.name, to.fd, to.name, flags); err != nil {
			return err
		}
		// Both folders must outlast the moves, though the guest may have forgotten them.
		for _, folder := range []*node{from.folder, to.folder} {
			folder.references++
			defer s.forget(folder.id, 1)
		}
		if absent == nil && request.How() == files.Rename_replace {
			if now, err := to.stat(); err != nil || now.Ino != replaced.Ino {
				s.gone(folder.root, replaced)
			}
		}
		s.follow(from)
		s.follow(to)
		return nil
	})
}

// follow notes the new place of whatever is now at e, if the guest knows it.
func (s *Server) follow(e entry) {
	if stat, err := e.stat(); err == nil {
		if n := s.byIdentity[identify(e.folder.root, stat)]; n != nil {
			_ = s.place(n, e.folder, e.name) // If not, it is stale until it is looked up again.
		}
	}
}

func (s *Server) readLink(n *node, reply files.Reply) error {
	return n.atPlace(func(folder int, name string, _ *unix.Stat_t) error {
		size, err := unix.Readlinkat(folder, name, s.buffer)
		if err != nil {
			return err
		}
		return reply.SetData(s.buffer[:size])
	})
}
