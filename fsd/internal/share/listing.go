package share

import (
	"errors"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/tree"
	"quoll/fsd/internal/vfs"
	"quoll/internal/ipc/filewire"
	"quoll/schemas/files"
)

const (
	// listBufferSize holds so few entries that they fit in one message, also after minEntries others.
	listBufferSize = 32 << 10

	// minEntries is how many entries a page has at least, unless it is the last.
	minEntries = 64

	// unknownInode is listed for a file that cannot be described.
	unknownInode = ^uint64(0)
)

type dirEntry struct {
	name  string
	inode uint64
	kind  uint32

	// These are unset for "." and "..", and for a file that cannot be described.
	entry tree.Entry
	stat  *tree.Stat
}

// openAndList answers with a directory's first page, and with a handle if there are more.
func (s *Server) openAndList(n *vfs.Node, withFound int, reply files.Reply) error {
	h, err := s.fs.Open(n, files.Access_read)
	if err != nil {
		return err
	}
	const rewind = true
	if err := s.list(h, rewind, withFound, reply); err != nil || reply.Last() {
		return errors.Join(err, s.fs.Close(h))
	}
	reply.SetHandle(h.ID)
	return nil
}

// list answers with the next page of an open directory, or with rewind the first. If that is the only page, and has
// at most withFound entries, it looks them up too.
func (s *Server) list(h *vfs.Handle, rewind bool, withFound int, reply files.Reply) error {
	var page []dirEntry
	err := h.Node.WithDir(vfs.ToRead, func(d *vfs.Dir) (err error) {
		if rewind {
			if err := startListing(h, d); err != nil {
				return err
			}
			page = dotEntries(h.Node)
		}
		for len(page) < minEntries && len(h.Listings) > 0 {
			if page, err = s.listMore(d, h, page); err != nil {
				return err
			}
		}
		if rewind && len(h.Listings) == 0 && len(page) <= withFound {
			if err := s.putFound(reply, d, page); err != nil {
				return err
			}
		}
		if stat, err := tree.Fstat(d.FD()); err == nil {
			return putAttr(reply, h.Node, stat)
		}
		return nil
	})
	if errors.Is(err, unix.ESTALE) && h.IsUnlinked() {
		reply.SetLast(true) // A directory that has been removed is empty.
		return nil
	}
	if err != nil {
		return err
	}
	reply.SetLast(len(h.Listings) == 0)
	return putEntries(reply, page)
}

func putEntries(reply files.Reply, page []dirEntry) error {
	entries, err := reply.NewEntries(int32(len(page)))
	if err != nil {
		return err
	}
	for i, found := range page {
		entry := entries.At(i)
		entry.SetInode(found.inode)
		entry.SetMode(found.kind)
		if err := entry.SetName([]byte(found.name)); err != nil {
			return err
		}
	}
	return nil
}

func dotEntries(n *vfs.Node) []dirEntry {
	parent := n.Parent
	if parent == nil {
		parent = n
	}
	return []dirEntry{{name: ".", inode: n.Inode, kind: tree.Dir}, {name: "..", inode: parent.Inode, kind: tree.Dir}}
}

// startListing has the host's side come first, and list the names that both sides have. So a file that is copied to
// the layer meanwhile is neither missed nor listed twice.
func startListing(h *vfs.Handle, d *vfs.Dir) error {
	h.EndListings()
	host, layer := d.Sides()
	for _, side := range []int{host, layer} {
		if side == tree.NoFD {
			continue
		}
		listing, err := tree.List(side)
		if err != nil {
			return err
		}
		h.Listings = append(h.Listings, vfs.Listing{Listing: listing, IsLayer: side == layer})
	}
	return nil
}

func (s *Server) listMore(d *vfs.Dir, h *vfs.Handle, page []dirEntry) ([]dirEntry, error) {
	listing := h.Listings[0]
	names, err := listing.Next(s.buffer[:listBufferSize])
	if err != nil {
		return nil, err
	}
	if len(names) == 0 {
		listing.Close()
		h.Listings = h.Listings[1:]
	}
	for _, name := range names {
		e, stat, err := d.Find(name)
		if errors.Is(err, unix.ENOENT) || listing.IsLayer && d.HostEntry(name).Exists() {
			continue
		}
		entry := dirEntry{name: name, inode: unknownInode}
		if err == nil {
			entry.entry, entry.stat = e, stat
			entry.kind = stat.Kind()
			entry.inode = d.Share.GuestInode(stat)
			if n := s.fs.Known(d, e, stat); n != nil {
				entry.inode = n.Inode // A node keeps its number when it is copied.
			}
		}
		page = append(page, entry)
	}
	return page, nil
}

// lookUpAll leaves out each name that cannot be looked up, for whatever reason.
func (s *Server) lookUpAll(n *vfs.Node, request files.Request, reply files.Reply) error {
	names, err := request.LookupAll()
	if err != nil || names.Len() > filewire.MaxLookups {
		return unix.EINVAL
	}
	return n.WithDir(vfs.ToRead, func(d *vfs.Dir) error {
		wanted := make([]dirEntry, names.Len())
		for i := range wanted {
			name, err := names.At(i)
			if err != nil || tree.CheckName(string(name)) != nil {
				continue
			}
			if e, stat, err := d.Find(string(name)); err == nil {
				wanted[i] = dirEntry{entry: e, stat: stat}
			}
		}
		return s.putFound(reply, d, wanted)
	})
}

// putFound counts a reference to each entry that has been described.
func (s *Server) putFound(reply files.Reply, d *vfs.Dir, entries []dirEntry) error {
	all, err := reply.NewFound(int32(len(entries)))
	if err != nil {
		return err
	}
	for i, found := range entries {
		if found.stat == nil {
			continue
		}
		child, err := s.fs.Remember(d, found.entry, found.stat)
		if err != nil {
			continue
		}
		s.watches.add(d, child)
		all.At(i).SetNode(child.ID)
		if err := setAttr(all.At(i).NewAttr, child, found.stat); err != nil {
			return err
		}
	}
	return nil
}
