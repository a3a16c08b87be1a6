package share

import (
	"errors"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/tree"
	"quoll/schemas/files"
)

// listBuffer holds few enough entries that their Reply fits in a message, also after fewEntries others.
const listBuffer, fewEntries = 32 << 10, 64

// A cursor reads one of a folder's two sides. The host's comes first and lists the names that both
// have, so a file that is copied up meanwhile is neither missed nor listed twice.
type cursor struct {
	tree.Listing
	isTop bool
}

type listed struct {
	name  string
	inode uint64
	kind  uint32
}

func (h *handle) endListing() {
	for _, c := range h.listing {
		c.Close()
	}
	h.listing = nil
}

func (h *handle) startListing(f *folder) error {
	h.endListing()
	for i, side := range []int{f.under, f.top} {
		if side == tree.NoFD {
			continue
		}
		listing, err := tree.List(side)
		if err != nil {
			return err
		}
		h.listing = append(h.listing, cursor{listing, i == 1})
	}
	return nil
}

func (s *Server) list(h *handle, rewind bool, reply files.Reply) error {
	var found []listed
	err := h.node.inFolder(toRead, func(f *folder) (err error) {
		if rewind {
			above := f.node
			if f.parent != nil {
				above = f.parent
			}
			found, err = []listed{{".", f.number, tree.Dir}, {"..", above.number, tree.Dir}}, h.startListing(f)
		}
		for err == nil && len(found) < fewEntries && len(h.listing) > 0 {
			found, err = s.listSome(f, h, found)
		}
		if stat, gone := tree.Fstat(f.fd()); err == nil && gone == nil {
			err = f.describe(stat, reply)
		}
		return err
	})
	if reply.SetLast(len(h.listing) == 0); errors.Is(err, unix.ESTALE) && h.unlinked() {
		reply.SetLast(true)
		return nil
	} else if err != nil {
		return err
	}
	entries, err := reply.NewEntries(int32(len(found)))
	for i := 0; err == nil && i < len(found); i++ {
		entries.At(i).SetInode(found[i].inode)
		entries.At(i).SetMode(found[i].kind)
		err = entries.At(i).SetName([]byte(found[i].name))
	}
	return err
}

func (s *Server) listSome(f *folder, h *handle, found []listed) ([]listed, error) {
	c := h.listing[0]
	names, err := c.Next(s.buffer[:listBuffer])
	if err == nil && len(names) == 0 {
		c.Close()
		h.listing = h.listing[1:]
	}
	for _, name := range names {
		e, stat, err := f.find(name)
		switch {
		case errors.Is(err, unix.ENOENT) || c.isTop && (tree.Entry{Dir: f.under, Name: name}).Exists():
		case err != nil: // What cannot be described is listed all the same.
			found = append(found, listed{name, ^uint64(0), 0})
		case s.byIdentity[f.identify(e, stat)] != nil:
			found = append(found, listed{name, s.byIdentity[f.identify(e, stat)].number, stat.Kind()})
		default:
			found = append(found, listed{name, f.root.inode(stat), stat.Kind()})
		}
	}
	return found, err
}

func (h *handle) unlinked() bool {
	stat, err := tree.Fstat(h.fd)
	return err == nil && stat.Nlink == 0
}
