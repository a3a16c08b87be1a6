package vfs

import (
	"errors"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/tree"
)

const (
	// ListBufferSize holds so few entries that they fit in one message, also after minEntries others.
	ListBufferSize = 32 << 10

	// minEntries is how many entries a page has at least, unless it is the last.
	minEntries = 64

	// unknownInode is listed for a file that cannot be described.
	unknownInode = ^uint64(0)
)

// A cursor reads one of a directory's two sides. The lower side comes first and lists the names that both have, so a
// file that is copied up meanwhile is neither missed nor listed twice.
type cursor struct {
	tree.Listing
	isUpper bool
}

// A DirEntry is a name in a listing.
type DirEntry struct {
	Name  string
	Inode uint64
	Kind  uint32
}

// A Page is a part of a directory's listing.
type Page struct {
	Entries []DirEntry
	IsLast  bool

	// Stat describes the directory, if HasStat is set.
	Stat    tree.Stat
	HasStat bool
}

// List returns the next page of an open directory, or with rewind the first. buffer has ListBufferSize bytes.
func (fs *FS) List(h *Handle, rewind bool, buffer []byte) (Page, error) {
	var page Page
	err := h.Node.WithDir(ToRead, func(d *Dir) error {
		if rewind {
			if err := h.startListing(d); err != nil {
				return err
			}
			page.Entries = dotEntries(h.Node)
		}
		for len(page.Entries) < minEntries && len(h.listing) > 0 {
			if err := fs.listMore(d, h, buffer, &page); err != nil {
				return err
			}
		}
		if stat, err := tree.Fstat(d.fd()); err == nil {
			page.Stat = *stat
			page.HasStat = true
		}
		return nil
	})
	if errors.Is(err, unix.ESTALE) && h.isUnlinked() {
		return Page{IsLast: true}, nil // A directory that has been removed is empty.
	}
	page.IsLast = len(h.listing) == 0
	return page, err
}

func dotEntries(n *Node) []DirEntry {
	parent := n.Parent
	if parent == nil {
		parent = n
	}
	return []DirEntry{{".", n.Inode, tree.Dir}, {"..", parent.Inode, tree.Dir}}
}

func (h *Handle) startListing(d *Dir) error {
	h.endListing()
	for _, side := range []int{d.Lower, d.Upper} {
		if side == tree.NoFD {
			continue
		}
		listing, err := tree.List(side)
		if err != nil {
			return err
		}
		h.listing = append(h.listing, cursor{Listing: listing, isUpper: side == d.Upper})
	}
	return nil
}

func (h *Handle) endListing() {
	for _, c := range h.listing {
		c.Close()
	}
	h.listing = nil
}

func (fs *FS) listMore(d *Dir, h *Handle, buffer []byte, page *Page) error {
	c := h.listing[0]
	names, err := c.Next(buffer)
	if err != nil {
		return err
	}
	if len(names) == 0 {
		c.Close()
		h.listing = h.listing[1:]
	}
	for _, name := range names {
		e, stat, err := d.Find(name)
		if errors.Is(err, unix.ENOENT) || c.isUpper && d.lowerEntry(name).Exists() {
			continue
		}
		entry := DirEntry{Name: name, Inode: unknownInode}
		if err == nil {
			entry.Kind = stat.Kind()
			entry.Inode = d.Share.guestInode(stat)
			if n := fs.Known(d, e, stat); n != nil {
				entry.Inode = n.Inode // A node keeps its number when it is copied up.
			}
		}
		page.Entries = append(page.Entries, entry)
	}
	return nil
}
