package protect

import (
	"errors"
	"io"
	"slices"

	"quoll/fsd/internal/rootlock"
	"quoll/fsd/internal/tree"
	"quoll/internal/policy/paths"
)

// MaxCheckedSize bounds a file whose contents are checked. A change to a larger one is refused.
const MaxCheckedSize = 1 << 20

// A ContentCheck returns a Refusal unless a file's contents may change from before to after.
type ContentCheck func(before, after []byte) error

// contentChecks has a function for each class, which returns the reason to refuse a change, or "".
var contentChecks = map[class]func(before, after string) string{
	gitConfig:      checkKeptRoutes,
	worktreeConfig: checkWorktreeConfig,
	rebaseList:     checkRebaseList,
	mergeOptions:   checkMergeOptions,
	configLock:     func(_, _ string) string { return "" }, // Its contents are checked when it is moved into place.
}

// contentCheck refuses a file that cannot be changed at all, and returns nil for one that can be changed freely.
// byGuest says that the file is the guest's own.
func (l Location) contentCheck(c class, byGuest bool) (ContentCheck, error) {
	check := contentChecks[c]
	switch c {
	case unprotected:
		return nil, nil
	case immutable:
		return nil, l.refuse(Hold, reasonImmutable)
	case configLock:
		//guard:host-config-lock
		if !byGuest {
			return nil, l.refuse(NoRemedy, reasonLocked)
		}
	case gitConfig:
		//guard:repository-remotes true
		if byGuest {
			check = checkConfig // The guest may choose the remotes of its own repository.
		}
	}
	return func(before, after []byte) error {
		if len(before) > MaxCheckedSize || len(after) > MaxCheckedSize {
			return l.refuse(Hold, "it is too large to be checked")
		}
		if reason := check(string(before), string(after)); reason != "" {
			return l.refuse(Hold, reason)
		}
		return nil
	}, nil
}

// CheckChange checks a change to the contents or the mode of e, which is at l. If it returns a ContentCheck, a change
// to the contents must pass that too. The answer holds for this request only.
func (l Location) CheckChange(e tree.Entry, kind uint32) (ContentCheck, error) {
	c := l.class(kind)
	byGuest := l.isGuestFile(e, c)
	if byGuest {
		l.rules.guestFiles.addAfterRequest(e, c)
	}
	return l.contentCheck(c, byGuest)
}

// CheckHardLink refuses either end of a hard link if it is protected, since the file could be written through the
// other.
func (l Location) CheckHardLink(kind uint32) error {
	if l.IsProtected(kind) {
		return l.RefuseHardLink()
	}
	return nil
}

// IsProtected reports whether changes to a file of that kind at l are refused or checked.
func (l Location) IsProtected(kind uint32) bool { return l.class(kind) != unprotected }

// RefuseHardLink returns the Refusal of a second name for a protected file.
func (l Location) RefuseHardLink() error {
	return l.refuse(NoRemedy, reasonImmutable+", so it can have no second name")
}

// CheckRemove checks the removal of e, which is at l.
func (l Location) CheckRemove(e tree.Entry, kind uint32) error {
	if err := l.checkRepositorySurvives(e); err != nil {
		return err
	}
	if l.class(kind) == configLock && isStaleLock(e) {
		return nil
	}
	check, err := l.CheckChange(e, kind)
	if err != nil || check == nil {
		return err
	}
	contents, err := readForCheck(e)
	if err != nil {
		return err
	}
	return check(contents, nil)
}

// readForCheck returns a file's contents, or enough of them for a ContentCheck to see that there is too much.
func readForCheck(e tree.Entry) ([]byte, error) {
	file, _, err := e.OpenRegular()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, MaxCheckedSize+1))
}

// CheckCreate checks a new entry in the directory at l. It returns a ContentCheck if writes to the file will need one.
func (l Location) CheckCreate(e tree.Entry, kind uint32) (ContentCheck, error) {
	dir, err := l.checkNewName(e)
	if err != nil {
		return nil, err
	}
	created := dir.Child(e.Name)
	// The new file is empty, so it counts as the guest's own. Each write to it is checked later.
	return created.contentCheck(created.class(kind), true)
}

// checkNewName returns the location of the directory at l as it will be once it holds e. If that name is the last
// that the directory needs to be a git directory, it checks everything that is in there already.
func (l Location) checkNewName(e tree.Entry) (Location, error) {
	if child := l.Child(e.Name); child.Hidden() {
		return l, child.refuse(NoRemedy, paths.ReasonHidden)
	}
	folded := paths.Fold(e.Name)
	if !slices.Contains(paths.RepositorySigns, folded) || l.IsRepository() {
		return l, nil
	}
	after := l.enterWith(folded, append(slices.Clip(l.sides), e.Dir)...)
	if !after.IsRepository() {
		return l, nil
	}
	isCheckout := tree.Entry{Dir: e.Dir, Name: ".git"}.Exists()
	if isCheckout && l.Child(".git").IsProtected(tree.File) {
		const reason = "it would make a checkout a repository, which git would use in place of a damaged .git"
		return l, l.Child(e.Name).refuse(NoRemedy, reason)
	}
	err := tree.Each(e.Dir, func(sibling tree.Entry) error {
		return checkRelocation(sibling, l.Child(sibling.Name), after.Child(sibling.Name))
	})
	if refusal, ok := errors.AsType[*Refusal](err); ok && refusal.Remedy == Hold {
		refusal.Remedy = HoldSibling
	}
	return after, err
}

// CheckNotShareRoot must pass before the open directory at l is moved or made unreadable. If it is the root of any
// VM's share, that VM's fsd would not know of a move, and no other fsd could lock it once it is unreadable.
func (l Location) CheckNotShareRoot(dir int) error {
	if !l.rules.Protect {
		return nil
	}
	isRoot, err := rootlock.IsRoot(dir)
	//guard:other-vms-roots
	if isRoot {
		return l.refuse(NoRemedy, paths.ReasonShareRoot)
	}
	return err
}
