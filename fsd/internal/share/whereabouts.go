package share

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

// A descriptor follows its file wherever the host or another VM moves it. So each change through one is judged
// by where the file is at that moment, and a file that cannot be found in a writable share cannot be changed.

// maxSearches is how often a file is searched for in one request, since the host may move it again meanwhile.
const maxSearches = 3

// A location is a path in the share of some node.
type location struct {
	in   *node
	path []string
}

// A search is what is known of a file that was not where its node says.
type search struct {
	found location

	// notBefore spaces the searches for a file that was not found.
	notBefore time.Time
}

// mayChangeOpen judges a change through h, which must be made before anything else is judged.
func (s *Server) mayChangeOpen(h *handle) (protect.ContentCheck, error) {
	n := h.node
	if !n.root.Rules.Protect {
		return nil, nil
	}
	began := time.Now()
	for searches := 0; ; searches++ {
		for _, at := range []location{{n, n.path()}, n.search.found} {
			s.releaseLocks() // Those of two shares could be taken in the wrong order.
			vet, err := n.mayChangeAt(at)
			if err == nil {
				err = s.checkOtherNames(h)
			}
			if err == nil {
				return vet, nil
			}
			if !errors.Is(err, unix.ESTALE) {
				return nil, err
			}
		}
		s.releaseLocks()
		if h.unlinked() { // What has no name needs no guard.
			return nil, nil
		}
		if began.Before(n.search.notBefore) {
			break
		}
		if searches == maxSearches {
			n.search.notBefore = restUntil(began)
			break
		}
		s.searchFor(n)
	}
	return nil, n.refuse(paths.ReasonMovedAway)
}

func (n *node) refuse(reason string) error {
	return &protect.Refusal{Path: strings.Join(n.path(), "/"), Reason: reason}
}

// isFoundAs reports whether stat describes n, in that share. Only n's own is scanned for a file's other names.
func (n *node) isFoundAs(root *Root, stat *tree.Stat) bool {
	return identify(n.root, stat) == n.identity && (root == n.root || stat.Nlink == 1)
}

// mayChangeAt fails with ESTALE unless n is there.
func (n *node) mayChangeAt(at location) (vet protect.ContentCheck, _ error) {
	if len(at.path) == 0 {
		return nil, unix.ESTALE
	}
	above, name := at.path[:len(at.path)-1], at.path[len(at.path)-1]
	err := at.in.inFolderAt(above, toChange, func(f *folder) error {
		e, stat, err := f.find(name)
		if err != nil {
			return stale(err)
		}
		if !n.isFoundAs(f.root, stat) {
			return unix.ESTALE
		}
		vet, err = f.place.Child(name).CheckChange(e, n.kind)
		return err
	})
	return vet, err
}

// searchFor looks in the file's old folder, as for a log that has been rotated, then in its share, and then in the
// other writable ones. It also notes the open files that it comes across, which may have moved with this one.
func (s *Server) searchFor(n *node) {
	own := slices.IndexFunc(s.roots, func(root *node) bool { return root.root == n.root })
	var starts []location
	if old := n.parent.path(); len(old) > 0 {
		starts = append(starts, location{s.roots[own], old})
	}
	starts = append(starts, location{in: s.roots[own]})
	for i, root := range s.roots {
		if i != own && root.root.Rules.Protect {
			starts = append(starts, location{in: root})
		}
	}
	for _, start := range starts {
		err := s.scanFrom(start.in, start.path, func(f *folder, name string, stat *tree.Stat) error {
			if n.isFoundAs(f.root, stat) {
				n.search.found = location{start.in, f.place.Child(name).Path}
				return errScanDone
			}
			if other := s.byIdentity[identify(f.root, stat)]; other != nil && len(other.handles) > 0 {
				other.search.found = location{start.in, f.place.Child(name).Path}
			}
			return nil
		})
		if errors.Is(err, errScanDone) {
			return
		}
	}
}
