package protect

import (
	"regexp"
	"slices"
	"strings"

	"quoll/fsd/internal/tree"
	"quoll/internal/policy/paths"
)

// A class says how a file is protected.
type class int

const (
	unprotected class = iota
	// immutable files cannot be made, changed or removed.
	immutable

	// Files of the other classes may change in the ways that their entry in contentChecks passes.
	gitConfig
	worktreeConfig
	// configLock is where git writes the next config. The host's git would move it into place unchecked.
	configLock
	rebaseList
	mergeOptions
)

const reasonImmutable = "the host's tools run or obey it"

// symlinkProbe is the name under which `git init` tries whether it can make a symlink. Git never opens it.
var symlinkProbe = regexp.MustCompile(`^t[0-9a-z]{6}$`)

// redirects are the files that lead git to another git directory.
var redirects = []string{"commondir", "gitdir", "objects/info/alternates", "objects/info/http-alternates"}

// legacyRemotes are the directories in which a file defines a remote.
var legacyRemotes = []string{"remotes", "branches"}

// checkedFiles are the files in a git directory whose contents are checked. Git renames each .lock to its file.
var checkedFiles = map[string]class{
	"config":                            gitConfig,
	"config.lock":                       configLock,
	"config.worktree":                   worktreeConfig,
	"config.worktree.lock":              configLock,
	"rebase-merge/git-rebase-todo":      rebaseList,
	"rebase-merge/git-rebase-todo.lock": rebaseList,
	"rebase-merge/git-rebase-todo.new":  rebaseList,
	"rebase-merge/strategy":             mergeOptions,
	"rebase-merge/strategy.lock":        mergeOptions,
	"sequencer/opts":                    mergeOptions,
	"sequencer/opts.lock":               mergeOptions,
}

// class returns the class that a file of that kind has at l.
func (l Location) class(kind uint32) class {
	rules := l.rules
	switch {
	case !rules.Protect || rules.Unprotect.Cover(l.Path):
		return unprotected
	case paths.RunByHost.Cover(l.Path) || rules.ExtraProtected.Cover(l.Path):
		return immutable
	case kind != tree.Dir && l.foldedName() == ".git":
		return immutable
	case kind == tree.Symlink && (rules.ExtraProtected.LeadThrough(l.Path) || l.foldedName() == ".hg"):
		return immutable
	}
	found := unprotected
	names := paths.FoldAll(l.Path)
	for _, dir := range l.entered {
		c := classInGitDir(names[dir.length:], kind)
		if c == unprotected || !l.isRepositoryAt(dir) {
			continue
		}
		if c == immutable {
			return immutable
		}
		found = c
	}
	return found
}

// classInGitDir classifies a file by the folded names of its path from a git directory.
func classInGitDir(names []string, kind uint32) class {
	if len(names) == 0 {
		return unprotected
	}
	relative := strings.Join(names, "/")
	switch {
	case names[0] == "hooks" && (len(names) > 1 || kind != tree.Dir):
		isSample := len(names) == 2 && kind == tree.File && strings.HasSuffix(relative, ".sample")
		if isSample {
			return unprotected
		}
		return immutable
	case slices.Contains(legacyRemotes, names[0]) && len(names) > 1:
		return immutable
	case slices.Contains(redirects, relative):
		return immutable
	case kind == tree.Symlink && !symlinkProbe.MatchString(relative):
		return immutable // Through a symlink, the host's git would write wherever the guest chose.
	case kind == tree.File:
		return checkedFiles[relative]
	}
	return unprotected
}
