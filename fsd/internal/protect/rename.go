package protect

import (
	"slices"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/tree"
	"quoll/internal/policy/paths"
)

// CheckRename checks a rename of from, in the directory at l, to an entry in the directory at into.
func (l Location) CheckRename(from tree.Entry, into Location, to tree.Entry) error {
	if !l.rules.Protect && len(l.rules.Hide) == 0 {
		return nil
	}
	moved, err := from.Stat()
	if err != nil {
		return err
	}
	targetDir, err := into.checkNewName(to)
	if err != nil {
		return err
	}
	source := l.Child(from.Name)
	target := targetDir.Child(to.Name)
	if l.rules.NestedShares.LeadThrough(source.Path) {
		return unix.EBUSY
	}
	if err := source.CheckRemove(from, moved.Kind()); err != nil {
		return err
	}
	replacesGuestConfig := target.class(moved.Kind()) == gitConfig && target.isGuestFile(to, gitConfig)
	before, err := target.checkReplace(to, moved.Kind())
	if err != nil {
		return err
	}
	if moved.Kind() == tree.Dir {
		return checkRelocation(from, source, target)
	}
	if err := target.checkArrival(from, moved, before, replacesGuestConfig); err != nil {
		return err
	}
	l.rules.guestFiles.forget(moved.ID())
	if replacesGuestConfig {
		l.rules.guestFiles.addAfterRequest(from, gitConfig)
	}
	return nil
}

// checkReplace checks that whatever is at e, which is at l, may give way to a file of another kind or the same.
// If the new contents must be compared with the old, it returns the old.
func (l Location) checkReplace(e tree.Entry, newKind uint32) ([]byte, error) {
	replaced, err := e.Stat()
	if err != nil {
		return nil, nil //nolint:nilerr // There is nothing to replace.
	}
	check, err := l.CheckChange(e, replaced.Kind())
	if err != nil || check == nil {
		return nil, err
	}
	if newKind == tree.File {
		return readForCheck(e)
	}
	return nil, l.CheckRemove(e, tree.File)
}

// checkArrival checks a file that the guest could have written, as it comes to l in place of one that held before.
func (l Location) checkArrival(e tree.Entry, stat *tree.Stat, before []byte, byGuest bool) error {
	check, err := l.contentCheck(l.class(stat.Kind()), byGuest)
	if err != nil || check == nil {
		return err
	}
	if stat.Nlink > 1 {
		return l.RefuseHardLink()
	}
	contents, err := readForCheck(e)
	if err != nil {
		return err
	}
	return check(before, contents)
}

// checkRelocation checks e, and everything under it, as it goes from one location to another. The two have the same
// path if a directory above is becoming a git directory.
func checkRelocation(e tree.Entry, from, to Location) error {
	stat, err := e.Stat()
	if err != nil {
		return err
	}
	kind := stat.Kind()
	moves := !slices.Equal(from.Path, to.Path)
	isGitLink := from.foldedName() == ".git" && kind != tree.Dir
	switch {
	case from.Hidden() != to.Hidden():
		return from.refuse(NoRemedy, paths.ReasonHidingMoves)
	case moves && isGitLink && from.IsProtected(kind):
		return from.refuse(HoldRemoval, reasonPinned)
	case from.class(kind) != to.class(kind):
		if err := checkClassChange(e, stat, from, to); err != nil {
			return err
		}
	}
	if kind != tree.Dir {
		return nil
	}
	return checkDirRelocation(e, from, to, moves)
}

// checkClassChange treats a file that changes class as removed from one location and added at the other.
func checkClassChange(e tree.Entry, stat *tree.Stat, from, to Location) error {
	if err := from.CheckRemove(e, stat.Kind()); err != nil {
		return err
	}
	// A config that comes from an unprotected location is one that the guest could write as it liked.
	becomesGuestConfig := to.class(stat.Kind()) == gitConfig
	if err := to.checkArrival(e, stat, nil, becomesGuestConfig); err != nil {
		return err
	}
	if becomesGuestConfig {
		to.rules.guestFiles.add(stat, gitConfig)
	}
	return nil
}

func checkDirRelocation(e tree.Entry, from, to Location, moves bool) error {
	if len(from.Path) > tree.MaxDepth {
		return from.refuse(NoRemedy, "it lies too deep to be checked")
	}
	dir, err := e.OpenDir()
	if err != nil {
		return err
	}
	defer tree.Close(dir)
	if err := from.CheckNotShareRoot(dir); err != nil {
		return err
	}
	from = from.Enter(dir)
	to = to.Enter(dir)
	//guard:repository-place
	if moves && from.IsRepository() {
		if err := from.checkDisplace(dir); err != nil {
			return err
		}
	}
	return tree.Each(dir, func(child tree.Entry) error {
		err := checkRelocation(child, from.Child(child.Name), to.Child(child.Name))
		if tree.IsMissing(err) {
			return nil // The host has removed it meanwhile.
		}
		return err
	})
}
