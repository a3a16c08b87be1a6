package share

import (
	"errors"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/tree"
	"quoll/fsd/internal/vfs"
	"quoll/schemas/files"
)

// answerName answers the requests that are about a name in a directory.
func (s *Server) answerName(n *vfs.Node, request files.Request, reply files.Reply) error {
	name, err := request.Name()
	if err != nil {
		return unix.EINVAL
	}
	purpose := vfs.ToRead
	if isChange(request) {
		purpose = vfs.ToChange
	}
	if request.Which() == files.Request_Which_link {
		if source, err := s.fs.NodeInShare(n.Share, request.Link()); err == nil && source.IsUnnamed() {
			return s.giveName(source, n, string(name), reply)
		}
	}
	return n.WithName(name, purpose, func(d *vfs.Dir, name string) error {
		if purpose == vfs.ToRead {
			return s.answerInDir(d, name, request, reply)
		}
		s.watches.expect(n, name)
		if err := s.answerInDir(d, name, request, reply); err != nil {
			return err
		}
		if stat, err := tree.Fstat(d.FD()); err == nil {
			return setAttr(reply.NewFolderAttr, n, stat)
		}
		return nil
	})
}

func (s *Server) createUnnamed(dir *vfs.Node, request files.Request, reply files.Reply) error {
	if dir.Share.AnyLayer() == nil {
		return unix.EOPNOTSUPP
	}
	return dir.WithDir(vfs.ToRead, func(d *vfs.Dir) error {
		h, stat, err := s.fs.CreateUnnamed(d, uint32(request.CreateUnnamed()))
		if err != nil {
			return err
		}
		reply.SetNode(h.Node.ID)
		reply.SetHandle(h.ID)
		return putAttr(reply, h.Node, &stat)
	})
}

func (s *Server) giveName(source, dir *vfs.Node, name string, reply files.Reply) error {
	if err := tree.CheckName(name); err != nil {
		return err
	}
	s.watches.expect(dir, name)
	if err := s.fs.GiveName(source, dir, name); err != nil {
		return err
	}
	return dir.WithDir(vfs.ToRead, func(d *vfs.Dir) error {
		_, err := s.lookUp(d, name, reply)
		return err
	})
}

func (s *Server) answerInDir(d *vfs.Dir, name string, request files.Request, reply files.Reply) error {
	var err error
	switch request.Which() {
	case files.Request_Which_remove, files.Request_Which_removeFolder:
		return s.fs.Remove(d, name, request.Which() == files.Request_Which_removeFolder)
	case files.Request_Which_rename:
		return s.rename(d, name, request.Rename())
	case files.Request_Which_create:
		return s.create(d, name, request.Create(), reply)

	// The rest are answered with the node that then has the name.
	case files.Request_Which_lookup:
	case files.Request_Which_makeFolder:
		err = s.fs.Mkdir(d, name, uint32(request.MakeFolder()))
	case files.Request_Which_symlink:
		target, _ := request.Symlink() // A damaged target is empty, which the kernel refuses.
		err = s.fs.Symlink(d, name, string(target))
	case files.Request_Which_link:
		err = s.fs.Link(d, name, request.Link())
	default:
		err = unix.EOPNOTSUPP
	}
	if err != nil {
		return err
	}
	n, err := s.lookUp(d, name, reply)
	if err != nil {
		return err
	}
	s.moves.noteFound(n, request.Thread())
	if request.Which() == files.Request_Which_makeFolder {
		reply.SetLast(n.Watched && d.CheckEmpty(name) == nil)
	}
	return nil
}

// lookUp puts the node that has a name in a reply, and counts a reference to it.
func (s *Server) lookUp(d *vfs.Dir, name string, reply files.Reply) (*vfs.Node, error) {
	n, stat, err := s.remember(d, name)
	if err != nil {
		return nil, err
	}
	reply.SetNode(n.ID)
	return n, putAttr(reply, n, stat)
}

func (s *Server) remember(d *vfs.Dir, name string) (*vfs.Node, *tree.Stat, error) {
	e, stat, err := d.Find(name)
	if err != nil {
		return nil, nil, err
	}
	n, err := s.fs.Remember(d, e, stat)
	if err != nil {
		return nil, nil, err
	}
	s.watches.add(d, n)
	return n, stat, nil
}

func (s *Server) create(d *vfs.Dir, name string, request files.Request_create, reply files.Reply) error {
	h, stat, err := s.fs.Create(d, name, request.Access(), uint32(request.Mode()))
	if errors.Is(err, unix.EEXIST) && !request.Exclusive() {
		return s.openExisting(d, name, request, reply)
	}
	if err != nil {
		return err
	}
	reply.SetNode(h.Node.ID)
	reply.SetHandle(h.ID)
	return putAttr(reply, h.Node, &stat)
}

// openExisting answers a create of a file that the host has made since the guest looked.
func (s *Server) openExisting(d *vfs.Dir, name string, request files.Request_create, reply files.Reply) (err error) {
	n, err := s.lookUp(d, name, reply)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			s.fs.Forget(n.ID, 1) // The guest does not get the node.
		}
	}()
	if n.Kind != tree.File {
		return unix.ESTALE
	}
	if request.Truncate() {
		if err := s.fs.Truncate(n, 0, s.beforeWrite); err != nil {
			return err
		}
		if err := getAttr(n, reply); err != nil {
			return err
		}
	}
	h, err := s.fs.Open(n, request.Access())
	if err != nil {
		return err
	}
	reply.SetHandle(h.ID)
	return nil
}

func (s *Server) rename(from *vfs.Dir, name string, request files.Request_rename) error {
	to, err := s.fs.NodeInShare(from.Share, request.Folder())
	if err != nil {
		return err
	}
	newName, _ := request.Name() // A damaged name is empty, which is refused.
	s.watches.expect(to, string(newName))
	return s.fs.Rename(from, name, to, newName, request.How())
}
