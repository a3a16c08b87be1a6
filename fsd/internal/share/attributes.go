package share

import (
	"golang.org/x/sys/unix"

	"quoll/fsd/internal/tree"
	"quoll/fsd/internal/vfs"
	"quoll/schemas/files"
)

// putAttr puts a node's attributes in a reply.
func putAttr(reply files.Reply, n *vfs.Node, stat *tree.Stat) error {
	return setAttr(reply.NewAttr, n, stat)
}

func setAttr(newAttr func() (files.Attr, error), n *vfs.Node, stat *tree.Stat) error {
	attr, err := newAttr()
	if err != nil {
		return err
	}
	n.Cache.NoteAttributes(stat)
	attr.SetWatched(changesAreReported(n, stat))
	attr.SetInode(n.Inode)
	attr.SetMode(stat.FullMode())
	attr.SetLinks(uint32(stat.Nlink))
	attr.SetSize(uint64(stat.Size))
	attr.SetBlocks(uint64(stat.Blocks))
	attr.SetAtime(stat.Atim.Nano())
	attr.SetMtime(stat.Mtim.Nano())
	attr.SetCtime(stat.Ctim.Nano())
	return nil
}

// changesAreReported says whether the guest will be told of each change that the host makes to a file or its name.
func changesAreReported(n *vfs.Node, stat *tree.Stat) bool {
	if n.Parent != nil && !n.Parent.Watched {
		return false
	}
	if n.Kind == tree.Dir {
		return n.Watched
	}
	// A file with another name can be changed through that, in a directory that is not watched.
	return stat.Nlink <= 1
}

func getAttr(n *vfs.Node, reply files.Reply) error {
	stat, err := n.Stat()
	if err != nil {
		return err
	}
	return putAttr(reply, n, &stat)
}

func (s *Server) changeAttr(n *vfs.Node, request files.Request, reply files.Reply) error {
	change, err := request.SetAttr()
	if err != nil {
		return err
	}
	s.watches.expect(n.Parent, n.Name)
	s.watches.expect(n, "")
	if change.HasSize() {
		if err := s.fs.Truncate(n, change.Size(), s.beforeWrite); err != nil {
			return err
		}
	}
	if err := s.fs.SetAttributes(n, change); err != nil {
		return err
	}
	return getAttr(n, reply)
}

func readLink(n *vfs.Node, reply files.Reply) error {
	target, err := n.ReadLink()
	if err != nil {
		return err
	}
	return reply.SetData(target)
}

func (s *Server) space(share *vfs.Share, reply files.Reply) error {
	var stat unix.Statfs_t
	if err := s.fs.Statfs(share, &stat); err != nil {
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
