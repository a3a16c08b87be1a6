package vfs

import (
	"errors"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/protect"
	"quoll/fsd/internal/tree"
	"quoll/internal/policy/paths"
)

// A descriptor follows its file wherever the host or another VM moves it. So each change through one is checked by
// where the file is at that moment, and a file that cannot be found in a writable share cannot be changed.

// maxSearches is how often a file is searched for in one request, since the host may move it again meanwhile.
const maxSearches = 3

// A search is what is known of a file that was not where its node says.
type search struct {
	found sharePath

	// notBefore spaces out the searches for a file that was not found.
	notBefore time.Time
}

// A checkedFile is one that PathToChange has just found may be changed.
type checkedFile struct {
	node  *Node
	check protect.ContentCheck
}

// PathToChange returns the path of a file that is about to be changed, or nil if it has been moved. For one that is
// open, the same walk checks the change. So whatever would come between this and the change needs ReleaseRootLocks.
func (fs *FS) PathToChange(n *Node) (path []string) {
	i := slices.IndexFunc(n.handles, func(h *Handle) bool { return h.Writable })
	if i >= 0 && n.Share.Rules.Protect {
		fs.ReleaseRootLocks()
		at := sharePath{n.Share, n.Path()}
		if check, err := fs.checkOpenFileAt(n.handles[i], at); err == nil {
			fs.checked = checkedFile{n, check}
			return at.names
		}
	}
	_ = n.WithEntry(ToRead, func(d *Dir, e tree.Entry, _ *tree.Stat) error {
		path = d.PathOf(e.Name)
		return nil
	})
	return path
}

// checkOpenFile checks a change through h. That change must be made before anything else is checked.
func (fs *FS) checkOpenFile(h *Handle) (protect.ContentCheck, error) {
	n := h.Node
	//guard:open-files-that-have-moved true
	if !n.Share.Rules.Protect {
		return nil, nil
	}
	if checked := fs.checked; checked.node == n {
		fs.checked = checkedFile{}
		return checked.check, nil
	}
	began := time.Now()
	for searches := 0; ; searches++ {
		for _, at := range []sharePath{{n.Share, n.Path()}, n.search.found} {
			fs.ReleaseRootLocks() // Those of two shares could otherwise be taken in the wrong order.
			check, err := fs.checkOpenFileAt(h, at)
			if !errors.Is(err, unix.ESTALE) {
				return check, err
			}
		}
		fs.ReleaseRootLocks()
		if h.IsUnlinked() {
			return nil, nil // A file with no name needs no protection.
		}
		if began.Before(n.search.notBefore) {
			break
		}
		if searches == maxSearches {
			n.search.notBefore = nextScanTime(began)
			break
		}
		fs.searchFor(n)
	}
	return nil, n.refuse(paths.ReasonMovedAway)
}

// checkOpenFileAt fails with ESTALE unless the file is at that path.
func (fs *FS) checkOpenFileAt(h *Handle, at sharePath) (protect.ContentCheck, error) {
	if len(at.names) == 0 {
		return nil, unix.ESTALE
	}
	last := len(at.names) - 1
	name := at.names[last]
	var check protect.ContentCheck
	err := at.share.root.withDirAt(at.names[:last], ToChange, func(d *Dir) error {
		e, stat, err := d.Find(name)
		if err != nil {
			return staleIfMissing(err)
		}
		if !h.Node.matches(d.Share, stat) {
			return unix.ESTALE
		}
		if e.Dir == d.Held {
			return nil
		}
		check, err = d.Location.Child(name).CheckChange(e, h.Node.Kind)
		return err
	})
	if err != nil {
		return nil, err
	}
	if err := fs.checkOtherNames(h); err != nil {
		return nil, err
	}
	return check, nil
}

func (n *Node) refuse(reason string) error {
	return &protect.Refusal{Path: strings.Join(n.Path(), "/"), Reason: reason}
}

// matches reports whether stat, which was found in a share, describes n. In another share than its own the file must
// have no other name, since only its own is scanned for those.
func (n *Node) matches(share *Share, stat *tree.Stat) bool {
	return identify(n.Share, stat) == n.identity && (share == n.Share || stat.Nlink == 1)
}

// searchFor looks in the file's old directory, as for a log that has been rotated, then in its share, and then in the
// other writable shares. It also notes the open files that it comes across, which may have moved with this one.
func (fs *FS) searchFor(n *Node) {
	var starts []sharePath
	if oldDir := n.Parent.Path(); len(oldDir) > 0 {
		starts = append(starts, sharePath{n.Share, oldDir})
	}
	starts = append(starts, sharePath{share: n.Share})
	for _, root := range fs.Roots {
		if root.Share != n.Share && root.Share.Rules.Protect {
			starts = append(starts, sharePath{share: root.Share})
		}
	}
	for _, start := range starts {
		err := fs.scan(start, func(d *Dir, name string, stat *tree.Stat) error {
			if n.matches(d.Share, stat) {
				n.search.found = sharePath{d.Share, d.PathOf(name)}
				return errScanDone
			}
			if other := fs.byIdentity[identify(d.Share, stat)]; other != nil && len(other.handles) > 0 {
				other.search.found = sharePath{d.Share, d.PathOf(name)}
			}
			return nil
		})
		if errors.Is(err, errScanDone) {
			return
		}
	}
}
