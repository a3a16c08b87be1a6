// Package protect decides which files of a share the guest cannot see, and which it cannot change because the host's
// tools would run or obey them. It distrusts the guest, and the guests of other VMs that write the same directory.
//
// It classifies a file by its location, and again whenever a change would give it another. Its caller serves one
// request at a time, and holds the share's rootlock from a check until the change has been made.
package protect

import (
	"cmp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/tree"
	"quoll/internal/policy/paths"
)

// Rules say what is hidden and what is protected in one share.
type Rules struct {
	// Protect turns protection on. Hide works without it.
	Protect bool

	Hide      paths.Globs
	Unprotect paths.Globs

	// ExtraProtected is protected in addition to paths.RunByHost.
	ExtraProtected paths.Globs

	// NestedShares are the roots of other shares inside this one. They cannot be moved, since the rules of those
	// shares would not follow them.
	NestedShares paths.Globs

	guestFiles guestFiles
}

// A Refusal is the error for a change that the rules keep from the host's files.
type Refusal struct {
	Path, Reason string
	Remedy       Remedy

	// Errno is what the guest sees, if that is not EPERM.
	Errno unix.Errno
}

// A Remedy says how a change that was refused can still succeed for the guest.
type Remedy int

// The remedies.
const (
	// NoRemedy is for a change that must fail.
	NoRemedy Remedy = iota

	// Hold keeps the change in the share's layer.
	Hold

	// HoldRemoval is Hold for a removal, and NoRemedy for a move.
	HoldRemoval

	// HoldSibling is for a change that would make a directory a git directory, and so bring to life the file at
	// the Refusal's path. Once that file has left the host for the layer, the change can be tried again.
	HoldSibling
)

func (r *Refusal) Error() string { return r.Path + ": " + r.Reason }
func (r *Refusal) Unwrap() error { return cmp.Or(r.Errno, unix.EPERM) }

// A Location is a path in a share, with what is known of the git repositories on the way to it.
type Location struct {
	rules *Rules
	Path  []string

	// entered are those prefixes of Path that git would take for a git directory, or that have not been looked at.
	entered []*enteredDir

	// sides are the descriptors with which the directory at Path was entered.
	sides []int
}

// Root returns the location of a share's root.
func (r *Rules) Root() Location { return Location{rules: r} }

// Child returns the location of a name in the directory at l.
func (l Location) Child(name string) Location {
	l.Path = append(slices.Clip(l.Path), name)
	l.sides = nil
	return l
}

// Enter looks at whether the open directory at l is a git directory. It must be called on each directory above a
// location that is checked. A directory that is to be merged with another is given by a descriptor for each.
func (l Location) Enter(fds ...int) Location { return l.enterWith("", fds...) }

// EnterLazily is Enter for a directory that stays open for as long as any location under it is used. It is looked at
// only once an answer depends on that, and for most paths none does.
func (l Location) EnterLazily(fds ...int) Location {
	l.sides = fds
	if l.rules.Protect {
		dir := &enteredDir{length: len(l.Path), unseen: fds}
		l.entered = append(slices.Clip(l.entered), dir)
	}
	return l
}

// enterWith is Enter as if the directory had one more entry, whose folded name is added.
func (l Location) enterWith(added string, fds ...int) Location {
	l.sides = fds
	return l.EnterFunc(func(name string) bool { return added == strings.ToLower(name) || anyHas(fds, name) })
}

func anyHas(dirs []int, name string) bool {
	return slices.ContainsFunc(dirs, func(dir int) bool { return tree.Entry{Dir: dir, Name: name}.Exists() })
}

// EnterFunc is Enter for a directory that is described by a function, which says whether it holds a name.
func (l Location) EnterFunc(has func(name string) bool) Location {
	if !l.rules.Protect || l.IsRepository() {
		return l
	}
	if isGitDir(l.Path, has) {
		l.entered = append(slices.Clip(l.entered), &enteredDir{length: len(l.Path), isGitDir: true})
	}
	return l
}

// An enteredDir is the directory at a prefix of a location's path.
type enteredDir struct {
	length   int
	isGitDir bool

	// unseen has its descriptors until isGitDir is known.
	unseen []int
}

// isRepositoryAt reports whether git would take a directory on the way to l for a git directory.
func (l Location) isRepositoryAt(dir *enteredDir) bool {
	if dir.unseen != nil {
		dir.isGitDir = isGitDir(l.Path[:dir.length], func(name string) bool { return anyHas(dir.unseen, name) })
		dir.unseen = nil
	}
	return dir.isGitDir
}

func isGitDir(path []string, has func(name string) bool) bool {
	return Location{Path: path}.foldedName() == ".git" || looksLikeGitDir(has)
}

// looksLikeGitDir goes by what a directory holds and not by its name, as git does.
func looksLikeGitDir(has func(name string) bool) bool {
	// A directory with worktrees lends them its settings, even if it has no HEAD.
	if has("objects") && has("refs") && (has("HEAD") || has("worktrees")) {
		return true
	}
	return has("commondir") && has("HEAD")
}

// IsRepository reports whether git would take the directory at l, which has been entered, for a git directory.
func (l Location) IsRepository() bool {
	return slices.ContainsFunc(l.entered, func(dir *enteredDir) bool {
		return dir.length == len(l.Path) && l.isRepositoryAt(dir)
	})
}

// foldedName returns the last name of the path, in the form by which names are compared.
func (l Location) foldedName() string {
	if len(l.Path) == 0 {
		return ""
	}
	return paths.Fold(l.Path[len(l.Path)-1])
}

// Hidden reports whether the guest must see nothing at l.
func (l Location) Hidden() bool { return l.rules.Hide.Cover(l.Path) }

func (l Location) refuse(remedy Remedy, reason string) error {
	return &Refusal{Path: strings.Join(l.Path, "/"), Reason: reason, Remedy: remedy}
}
