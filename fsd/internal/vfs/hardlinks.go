package vfs

import (
	"errors"
	"time"

	"quoll/fsd/internal/tree"
	"quoll/internal/policy/paths"
)

// No guest can give a protected file a second name, but the host can. Only a scan of the share finds such a name.

// A hardLinkScan is the result of the last scan of a share for protected files that have several names.
type hardLinkScan struct {
	began, expires time.Time
	refusals       map[tree.FileID]error
	incomplete     bool
}

// checkOtherNames refuses a change to a file of which any name is protected.
func (fs *FS) checkOtherNames(h *Handle) error {
	n := h.Node
	if !n.Share.Rules.Protect || n.Kind != tree.File || n.isHeld {
		return nil
	}
	stat, err := tree.Fstat(h.FD)
	if err != nil {
		return err
	}
	//guard:file-other-names true
	if stat.Nlink <= 1 {
		n.checkedLinks = 1
		return nil
	}
	last := &n.Share.hardLinks
	changedSinceScan := time.Unix(stat.Ctim.Unix()).After(last.began.Add(-tree.ClockSlack))
	mayHaveNewName := stat.Links() != n.checkedLinks && changedSinceScan
	if mayHaveNewName || time.Now().After(last.expires) {
		if err := fs.scanHardLinks(n.Share); err != nil {
			return err
		}
	}
	if refusal := last.refusals[stat.ID()]; refusal != nil {
		return refusal
	}
	if last.incomplete {
		return n.refuse(paths.ReasonLinksUnknown)
	}
	n.checkedLinks = stat.Links()
	return nil
}

func (fs *FS) scanHardLinks(share *Share) error {
	result := hardLinkScan{began: time.Now(), refusals: map[tree.FileID]error{}}
	err := fs.scan(sharePath{share: share}, func(d *Dir, name string, stat *tree.Stat) error {
		if stat.Nlink <= 1 {
			return nil
		}
		if err := d.Location.Child(name).CheckHardLink(tree.File); err != nil {
			result.refusals[stat.ID()] = err
		}
		return nil
	})
	result.incomplete = errors.Is(err, errScanIncomplete)
	if err != nil && !result.incomplete {
		return err
	}
	result.expires = nextScanTime(result.began)
	share.hardLinks = result
	return nil
}

// noteLinked saves a scan for a name that the guest has itself given to the file. stat describes the file as it was.
func (n *Node) noteLinked(stat *tree.Stat) {
	if stat.Nlink == 1 || stat.Links() == n.checkedLinks {
		n.checkedLinks = stat.Links() + 1
	}
}
