package protect

import (
	"slices"
	"time"

	"quoll/fsd/internal/tree"
	"quoll/internal/policy/paths"
)

// The host's git finds a repository by its path. So one whose routes are not the guest's own must also stay
// where it is, and stay a repository: otherwise the guest could put another in its place.

const (
	reasonPinned = "another repository could then take its place, and your git would fetch and push elsewhere"
	reasonLocked = "another git is changing this repository's config"

	// lockTimeout is the age at which a config.lock is taken to be left over. Git holds one for milliseconds.
	lockTimeout = time.Minute
)

// essentialNames are those without which a directory is no git directory.
var essentialNames = []string{"head", "objects", "refs"}

// isGuestFile reports whether the guest may treat e, which is of that class, as its own.
func (l Location) isGuestFile(e tree.Entry, c class) bool {
	switch c {
	case configLock:
		return l.rules.guestFiles.has(e, c)
	case gitConfig:
		if l.rules.guestFiles.has(e, c) {
			return true
		}
		// With no routes, the user has nothing there that the guest could divert.
		return !mayHaveRoutes(e) && !mayHaveRoutes(tree.Entry{Dir: e.Dir, Name: "config.worktree"})
	default:
		return false
	}
}

func mayHaveRoutes(e tree.Entry) bool {
	text, err := readForCheck(e)
	if err != nil {
		return !tree.IsMissing(err)
	}
	return len(text) > MaxCheckedSize || hasRoutes(string(text))
}

func isStaleLock(lock tree.Entry) bool {
	stat, err := lock.Stat()
	return err == nil && time.Since(time.Unix(stat.Mtim.Unix())) > lockTimeout
}

// checkDisplace checks moving the open git directory at l, or making it no longer a git directory.
func (l Location) checkDisplace(dir int) error {
	findProtected := func(name string) (tree.Entry, bool) {
		e := tree.Entry{Dir: dir, Name: name}
		return e, l.Child(name).IsProtected(tree.File) && e.Exists()
	}
	if config, found := findProtected("config"); found && !l.isGuestFile(config, gitConfig) {
		return l.Child(config.Name).refuse(HoldRemoval, reasonPinned)
	}
	if config, found := findProtected("config.worktree"); found && mayHaveRoutes(config) {
		return l.Child(config.Name).refuse(HoldRemoval, reasonPinned)
	}
	if link, found := findProtected("commondir"); found {
		return l.Child(link.Name).refuse(HoldRemoval, reasonPinned)
	}
	// A lock file, whoever made it, could be swapped in for the one that the host's git is about to move into place.
	for _, name := range []string{"config.lock", "config.worktree.lock"} {
		if _, found := findProtected(name); found {
			return l.Child(name).refuse(NoRemedy, reasonLocked)
		}
	}
	return nil
}

// checkRepositorySurvives checks the removal of e, which is at l, in case its git directory needs it.
func (l Location) checkRepositorySurvives(e tree.Entry) error {
	if !slices.Contains(essentialNames, paths.Fold(e.Name)) {
		return nil
	}
	dir := l
	dir.Path = l.Path[:len(l.Path)-1]
	isBelowDir := func(entered *enteredDir) bool { return entered.length > len(dir.Path) }
	dir.entered = slices.DeleteFunc(slices.Clone(l.entered), isBelowDir)
	if !dir.IsRepository() {
		return nil
	}
	return dir.checkDisplace(e.Dir)
}
