package share

import (
	"bytes"
	"errors"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/protect"
	"quoll/fsd/internal/tree"
	"quoll/schemas/files"
)

// answerName answers the requests that are about a name in a folder.
func (s *Server) answerName(n *node, request files.Request, reply files.Reply) error {
	name, err := request.Name()
	if err != nil {
		return unix.EINVAL
	}
	why := purpose(changes(request))
	return n.withName(name, why, func(f *folder, name string) (err error) {
		if why == toChange {
			s.causing(n, name)
		}
		switch request.Which() {
		case files.Request_Which_remove:
			return s.remove(f, name, false)
		case files.Request_Which_removeFolder:
			return s.remove(f, name, true)
		case files.Request_Which_rename:
			return s.rename(f, name, request.Rename())
		case files.Request_Which_create:
			return s.create(f, name, request.Create(), reply)
		case files.Request_Which_lookup:
		case files.Request_Which_makeFolder:
			if _, err = s.makeRoom(f, name, tree.Dir); err == nil {
				err = unix.Mkdirat(f.top, name, tree.Permissions(uint32(request.MakeFolder())))
			}
		case files.Request_Which_symlink:
			target, _ := request.Symlink() // An empty one is refused.
			if _, err = s.makeRoom(f, name, tree.Symlink); err == nil {
				err = unix.Symlinkat(string(target), f.top, name)
			}
		case files.Request_Which_link:
			err = s.link(f, name, request.Link())
		default:
			err = unix.EOPNOTSUPP
		}
		if err != nil {
			return err
		}
		found, err := s.lookUp(f, name, reply)
		if err == nil {
			found.inform(request.Thread())
		}
		return err
	})
}

// makeRoom comes before anything gets a new name.
func (s *Server) makeRoom(f *folder, name string, kind uint32) (protect.ContentCheck, error) {
	if _, _, err := f.find(name); err == nil {
		return nil, unix.EEXIST
	}
	vet, err := f.place.CheckCreate(f.at(name), kind)
	if err != nil {
		return nil, err
	} else if err := s.beforeName(f, name); err != nil {
		return nil, err
	}
	return vet, s.raise(f)
}

func (s *Server) lookUp(f *folder, name string, reply files.Reply) (*node, error) {
	e, stat, err := f.find(name)
	if err != nil {
		return nil, err
	}
	return s.introduce(f, e, stat, reply)
}

// introduce answers with the node for the file that stat describes.
func (s *Server) introduce(f *folder, e tree.Entry, stat *tree.Stat, reply files.Reply) (*node, error) {
	n, err := s.remember(f, e, stat)
	if err != nil {
		return nil, err
	}
	s.watch(f, n)
	reply.SetNode(n.id)
	return n, n.describe(stat, reply)
}

func (s *Server) create(f *folder, name string, how files.Request_create, reply files.Reply) error {
	if len(s.handles) >= s.maxHandles {
		return unix.EMFILE
	}
	fd := tree.NoFD
	_, err := s.makeRoom(f, name, tree.File)
	if err == nil {
		// Always exclusive, so that nothing is opened before its kind is known.
		fd, err = f.at(name).Open(openFlags(how.Access())|unix.O_CREAT|unix.O_EXCL, uint32(how.Mode()))
	}
	if errors.Is(err, unix.EEXIST) && !how.Exclusive() {
		return s.openExisting(f, name, how, reply)
	} else if err != nil {
		return err
	}
	f.place.Child(name).NoteCreated(f.at(name))
	var n *node
	stat, err := tree.Fstat(fd)
	if err == nil {
		delete(s.byIdentity, identify(f.root, stat)) // A new file, whoever had its inode before.
		n, err = s.introduce(f, f.at(name), stat, reply)
	}
	if err != nil {
		tree.Close(fd)
		return err
	}
	reply.SetHandle(s.adopt(&handle{fd: fd, node: n, writable: how.Access() != files.Access_read}).id)
	return nil
}

// openExisting is for a file that the host has made since the guest looked.
func (s *Server) openExisting(f *folder, name string, how files.Request_create, reply files.Reply) error {
	n, err := s.lookUp(f, name, reply)
	if err != nil {
		return err
	}
	var h *handle
	if n.kind != tree.File {
		err = unix.ESTALE
	} else if how.Truncate() {
		err = errors.Join(s.setSize(n, 0), n.getAttr(reply))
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
func (s *Server) inSameShare(f *folder, id uint64) (*node, error) {
	n, err := s.node(id)
	if err == nil && n.root != f.root {
		return nil, unix.EXDEV
	}
	return n, err
}

func (s *Server) link(to *folder, name string, id uint64) error {
	source, err := s.inSameShare(to, id)
	if err != nil {
		return err
	} else if source.kind == tree.Dir {
		return unix.EPERM
	}
	if vet, err := s.makeRoom(to, name, source.kind); err != nil {
		return err
	} else if vet != nil {
		return to.place.Child(name).RefuseHardLink()
	}
	return source.atPlace(toChange, func(from *folder, e tree.Entry, stat *tree.Stat) error {
		if err := errors.Join(from.place.Child(e.Name).CheckHardLink(source.kind), s.copyUp(from, e.Name)); err != nil {
			return err
		}
		if err := unix.Linkat(from.top, e.Name, to.top, name, 0); err != nil {
			return err
		}
		source.noteLinked(stat)
		return nil
	})
}

func (s *Server) remove(f *folder, name string, wantFolder bool) error {
	e, stat, err := f.find(name)
	switch {
	case err != nil:
		return err
	case wantFolder && stat.Kind() != tree.Dir:
		return unix.ENOTDIR
	case !wantFolder && stat.Kind() == tree.Dir:
		return unix.EISDIR
	}
	if err := f.place.Child(name).CheckRemove(e, stat.Kind()); err != nil {
		return err
	}
	if f.root.Layer != nil {
		err = f.removeLayered(e, stat.Kind())
	} else {
		err = e.Remove(stat.Kind())
	}
	if err == nil {
		s.gone(f.identify(e, stat), stat)
	}
	return err
}

func (s *Server) rename(from *folder, name string, request files.Request_rename) error {
	n, err := s.inSameShare(from, request.Folder())
	if err != nil {
		return err
	} else if _, _, err := from.find(name); err != nil {
		return err
	}
	// Both folders must outlast the moves, though the guest may have forgotten them.
	for _, n := range []*node{from.node, n} {
		n.references++
		defer s.forget(n.id, 1)
	}
	if err := s.lift(from, name); err != nil {
		return err
	}
	newName, _ := request.Name() // An empty one is refused.
	return n.withName(newName, toChange, func(to *folder, newName string) error {
		s.causing(n, newName)
		if err := s.lift(to, newName); err != nil && !errors.Is(err, unix.ENOENT) {
			return err
		} else if err := s.raise(to); err != nil {
			return err
		} else if err := to.rebase(newName); err != nil {
			return err
		}
		source, target := from.at(name), to.at(newName)
		err := from.place.CheckRename(source, to.place, target)
		if err == nil && request.How() == files.Rename_exchange {
			err = to.place.CheckRename(target, from.place, source)
		}
		if err != nil {
			return err
		}
		replaced, absent := target.Stat()
		if absent == nil && request.How() == files.Rename_replace && replaced.Nlink == 1 {
			s.preserve(s.byIdentity[identify(n.root, replaced)], target, replaced)
		}
		if err := source.Rename(target, request.How()); err != nil {
			return err
		}
		if absent == nil && request.How() == files.Rename_replace {
			if now, err := target.Stat(); err != nil || now.Ino != replaced.Ino {
				s.gone(identify(n.root, replaced), replaced)
			}
		}
		s.follow(from, name)
		s.follow(to, newName)
		return nil
	})
}

// maxKeptLink bounds what preserve keeps of a link.
const maxKeptLink = 256

// A keptLink is a link that has been replaced.
type keptLink struct {
	stat *tree.Stat
	text []byte
}

// preserve keeps a file readable that is about to be replaced, until the guest forgets it. A program
// that has just found it must get the old file or the new, and not an error.
func (s *Server) preserve(n *node, e tree.Entry, stat *tree.Stat) {
	switch {
	case n == nil:
	case n.kind == tree.File && n.pin == nil && len(s.handles) < s.maxHandles/2:
		n.pin, _ = s.open(n, files.Access_read) // Without it, that program gets ESTALE.
	case n.kind == tree.Symlink && stat.Size <= maxKeptLink:
		if text, err := e.ReadLink(); err == nil {
			n.kept = &keptLink{stat, bytes.Clone(text)}
		}
	}
}

// follow notes the new place of whatever now has that name, and returns its node if the guest knows it.
func (s *Server) follow(f *folder, name string) *node {
	e, stat, err := f.find(name)
	if err != nil {
		return nil
	}
	n := s.byIdentity[f.identify(e, stat)]
	if n != nil {
		_ = s.place(n, f.node, name) // If not, it is stale until it is looked up again.
	}
	return n
}

func (n *node) readLink(reply files.Reply) error {
	if n.kept != nil {
		return reply.SetData(n.kept.text)
	}
	return n.atPlace(toRead, func(_ *folder, e tree.Entry, _ *tree.Stat) error {
		text, err := e.ReadLink()
		if err != nil {
			return err
		}
		return reply.SetData(text)
	})
}
