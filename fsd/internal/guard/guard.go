// Package guard decides which files of a share the guest cannot see, and which it cannot change
// because the host's tools would run them. It judges a file by its place, and again whenever a
// change would give it another. Its caller serves one request at a time, and holds the share's rootlock.
package guard

import (
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/tree"
	"quoll/internal/policy/paths"
)

// Rules are one share's.
type Rules struct {
	// Protect turns protection on. Hide works without it.
	Protect bool

	Hide, Unprotect paths.Globs

	// Also is protected beside the usual.
	Also paths.Globs

	// Inner are the roots of other shares. They cannot be moved, since those shares' rules would not know where to.
	Inner paths.Globs

	authorship authorship
}

// A Refusal is why the guest may not make a change. To the guest it is EPERM.
type Refusal struct{ Path, Reason string }

func (r *Refusal) Error() string { return r.Path + ": " + r.Reason }
func (r *Refusal) Unwrap() error { return unix.EPERM }

// A Place is a path in a share.
type Place struct {
	rules *Rules
	Path  []string

	// repositories are the lengths of those starts of Path that git would take for a repository's own folder.
	repositories []int
}

// Root returns the place of a share's root.
func (r *Rules) Root() Place { return Place{rules: r} }

// Child returns the place of a name in a folder.
func (p Place) Child(name string) Place {
	p.Path = append(slices.Clip(p.Path), name)
	return p
}

// Entered takes the descriptor of the folder that is at p, and returns p fit to be asked for its children.
// A folder that is to be merged with another has a descriptor for each.
func (p Place) Entered(fds ...int) Place { return p.enteredWith("", fds...) }

// enteredWith supposes that the folder has one more entry.
func (p Place) enteredWith(added string, fds ...int) Place {
	return p.EnteredIf(func(name string) bool {
		return added == strings.ToLower(name) || slices.ContainsFunc(fds, func(fd int) bool { return tree.Entry{Folder: fd, Name: name}.Exists() })
	})
}

// EnteredIf is Entered for a folder of which has says what names it holds.
func (p Place) EnteredIf(has func(name string) bool) Place {
	if !p.rules.Protect || p.IsRepository() {
		return p
	}
	// Git goes by what a folder holds and not by its name. One with worktrees lends them its settings, even with no HEAD.
	if p.last() == ".git" || has("objects") && has("refs") && (has("HEAD") || has("worktrees")) || has("commondir") && has("HEAD") {
		p.repositories = append(slices.Clip(p.repositories), len(p.Path))
	}
	return p
}

// IsRepository reports whether git would take a folder that has been entered for a repository's own.
func (p Place) IsRepository() bool { return slices.Contains(p.repositories, len(p.Path)) }

func (p Place) last() string {
	if len(p.Path) == 0 {
		return ""
	}
	return paths.Fold(p.Path[len(p.Path)-1])
}

// Hidden reports whether the place is to seem empty.
func (p Place) Hidden() bool { return p.rules.Hide.Cover(p.Path) }

func (p Place) refuse(reason string) error { return &Refusal{strings.Join(p.Path, "/"), reason} }

// A class is how a file is guarded.
type class int

const (
	free class = iota
	sealed
	gitConfig
	worktreeConfig
	// configLock is where a git writes the next config. The host's would move it into place unchecked.
	configLock
	rebaseList
	mergeOptions
)

const reasonSealed = "the host's tools run or obey it"

// linkProbe is the name under which `git init` tries whether it can make a link. Git never opens it.
var linkProbe = regexp.MustCompile(`^t[0-9a-z]{6}$`)

// redirects lead git to another repository's folder.
var redirects = []string{"commondir", "gitdir", "objects/info/alternates", "objects/info/http-alternates"}

// legacyRemotes are the folders in which a file defines a remote.
var legacyRemotes = []string{"remotes", "branches"}

// checkedFiles are those in a repository's own folder that the guest may change in some ways. Git renames each .lock to its file.
var checkedFiles = map[string]class{
	"config": gitConfig, "config.lock": configLock,
	"config.worktree": worktreeConfig, "config.worktree.lock": configLock,
	"rebase-merge/git-rebase-todo": rebaseList, "rebase-merge/git-rebase-todo.lock": rebaseList, "rebase-merge/git-rebase-todo.new": rebaseList,
	"rebase-merge/strategy": mergeOptions, "rebase-merge/strategy.lock": mergeOptions,
	"sequencer/opts": mergeOptions, "sequencer/opts.lock": mergeOptions,
}

func (p Place) class(kind uint32) class {
	r := p.rules
	switch {
	case !r.Protect || r.Unprotect.Cover(p.Path):
		return free
	case paths.RunByHost.Cover(p.Path) || r.Also.Cover(p.Path), kind != tree.Folder && p.last() == ".git",
		kind == tree.Link && (r.Also.LeadThrough(p.Path) || p.last() == ".hg"):
		return sealed
	}
	found := free
	for _, start := range p.repositories {
		var names []string
		for _, name := range p.Path[start:] {
			names = append(names, paths.Fold(name))
		}
		switch within := strings.Join(names, "/"); {
		case len(names) == 0:
		case names[0] == "hooks" && (len(names) > 1 || kind != tree.Folder):
			if len(names) != 2 || kind != tree.File || !strings.HasSuffix(within, ".sample") {
				return sealed
			}
		case slices.Contains(legacyRemotes, names[0]) && len(names) > 1:
			return sealed
		// Through a link, the host's git would write wherever the guest chose.
		case slices.Contains(redirects, within), kind == tree.Link && !linkProbe.MatchString(within):
			return sealed
		case kind == tree.File && checkedFiles[within] != free:
			found = checkedFiles[within]
		}
	}
	return found
}
