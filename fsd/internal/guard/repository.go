package guard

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

// essentialNames are those without which a folder is no repository.
var essentialNames = []string{"head", "objects", "refs"}

// isOwn reports whether the guest may treat e, which is of that class, as its own.
func (p Place) isOwn(e tree.Entry, c class) bool {
	switch c {
	case configLock:
		return p.rules.authorship.has(e, c)
	case gitConfig:
		return p.rules.authorship.has(e, c) || !mayHaveRoutes(e) && !mayHaveRoutes(tree.Entry{Folder: e.Folder, Name: "config.worktree"})
	default:
		return false
	}
}

func mayHaveRoutes(e tree.Entry) bool {
	text, err := textOf(e)
	if err != nil {
		return !tree.Missing(err)
	}
	return len(text) > MaxVetted || hasRoutes(string(text))
}

func isLeftOver(lock tree.Entry) bool {
	stat, err := lock.Stat()
	return err == nil && time.Since(time.Unix(stat.Mtim.Unix())) > lockTimeout
}

// mayDisplace judges moving or unmaking the repository at p, whose own folder is open.
func (p Place) mayDisplace(folder int) error {
	guarded := func(name string) (tree.Entry, bool) {
		e := tree.Entry{Folder: folder, Name: name}
		return e, p.Child(name).class(tree.File) != free && e.Exists()
	}
	if config, found := guarded("config"); found && !p.isOwn(config, gitConfig) {
		return p.Child(config.Name).refuse(reasonPinned)
	}
	if config, found := guarded("config.worktree"); found && mayHaveRoutes(config) {
		return p.Child(config.Name).refuse(reasonPinned)
	}
	if link, found := guarded("commondir"); found {
		return p.Child(link.Name).refuse(reasonPinned)
	}
	// Whoever's it is, it could be swapped in for the one that the host's git is about to move into place.
	for _, name := range []string{"config.lock", "config.worktree.lock"} {
		if _, found := guarded(name); found {
			return p.Child(name).refuse(reasonLocked)
		}
	}
	return nil
}

// mayUnmakeRepository judges the removal of e, which is at p, by what that does to its folder.
func (p Place) mayUnmakeRepository(e tree.Entry) error {
	if !slices.Contains(essentialNames, paths.Fold(e.Name)) {
		return nil
	}
	folder := p
	folder.Path = p.Path[:len(p.Path)-1]
	folder.repositories = slices.DeleteFunc(slices.Clone(p.repositories), func(length int) bool { return length > len(folder.Path) })
	if !folder.IsRepository() {
		return nil
	}
	return folder.mayDisplace(e.Folder)
}
