// Package hostrepo opens the user's own git repositories.
//
// Their git runs outside any jail, with the user's settings. It distrusts the project: a guest may have written any
// file there, and the .git may have come with a download. So that git runs no hook, no file system monitor and no
// program that is in the project.
package hostrepo

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"quoll/cli/internal/config"
	"quoll/cli/internal/hosttool"
	"quoll/internal/git"
	"quoll/internal/hint"
	"quoll/internal/readfile"
)

// Repository is one of the user's repositories, with a git that runs at its top.
type Repository struct {
	git.Checkout

	// Path is relative to the top of the project. It is empty but for a submodule.
	Path string

	// FilterPrograms are the files in the project that the user's filters would run. Those filters are off.
	FilterPrograms []string

	// Unfiltered is the repository's git with every filter off.
	Unfiltered git.Git

	settings []setting
}

// These options go before every command, so that none of the user's settings can override them.
const (
	//guard:user-hooks "guard.off=true"
	noHooks = "core.hooksPath=/dev/null"
	//guard:user-monitor "guard.off=true"
	noMonitor = "core.fsmonitor=false"
)

var options = []string{
	"-c", noHooks,
	"-c", noMonitor,
	"-c", "core.splitIndex=false",
	"-c", "core.safecrlf=false",
	"-c", "submodule.recurse=false",
	"-c", "protocol.allow=never",
}

// Open opens the repository at a path in a project. An empty path is the project's own.
func Open(ctx context.Context, project, path string) (*Repository, error) {
	dir := filepath.Join(project, path)
	projects := hosttool.Projects{project}
	program, err := hosttool.FindGit(projects)
	if err != nil {
		return nil, err
	}
	g := git.Local(ctx, program, dir, environment(projects), options...)
	checkout, err := git.Open(g, dir)
	if err != nil {
		return nil, fmt.Errorf("cannot open the repository in %s: %w", dir, err)
	}
	settings, err := readSettings(g)
	if err != nil {
		return nil, err
	}
	r := &Repository{Checkout: checkout, Path: path, settings: settings}
	if !r.belongsTo(dir) {
		err := fmt.Errorf("%s/.git names a repository that does not name it back", dir)
		return nil, hint.Wrap(err, "if it is a worktree, run `git worktree repair`")
	}
	r.disableProjectPrograms(projects)
	return r, nil
}

// keptVariables are the only ones of git's that are inherited. Others could point git to another repository.
var keptVariables = []string{
	"GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_EXEC_PATH",
	"GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL",
}

func environment(projects hosttool.Projects) []string {
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return strings.HasPrefix(name, "GIT_") && !slices.Contains(keptVariables, name)
	})
	return append(env,
		"PATH="+strings.Join(projects.Path(), ":"),
		"GIT_LITERAL_PATHSPECS=1",
		"GIT_NO_REPLACE_OBJECTS=1",
		"GIT_OPTIONAL_LOCKS=0",
		"GIT_TERMINAL_PROMPT=0",
		"GIT_NO_LAZY_FETCH=1",
		"PYTHONSAFEPATH=1",
	)
}

// belongsTo reports whether the repository is dir's own. A .git file may name any other repository of the user's.
func (r *Repository) belongsTo(dir string) bool {
	if r.Top != dir {
		return false
	}
	if !SameFile(r.GitDir, r.CommonDir) {
		return r.isLinkedWorktreeAt(dir)
	}
	if _, inside := config.Within(dir, r.GitDir); inside {
		return true
	}
	return r.get("core.worktree") != "" // Git has followed that setting to the top, which is dir.
}

// isLinkedWorktreeAt reports whether the main repository lists dir as this worktree.
func (r *Repository) isLinkedWorktreeAt(dir string) bool {
	// A file that cannot be read names nothing.
	text, _ := readfile.Regular(filepath.Join(r.GitDir, "gitdir"), readfile.MaxSystem)
	named := strings.TrimSpace(string(text))
	if !filepath.IsAbs(named) {
		named = filepath.Join(r.GitDir, named)
	}
	isListed := SameFile(filepath.Dir(r.GitDir), filepath.Join(r.CommonDir, "worktrees"))
	return isListed && SameFile(named, filepath.Join(dir, ".git"))
}

// SameFile reports whether both paths exist and lead to one file.
func SameFile(a, b string) bool {
	first, err := os.Stat(a)
	if err != nil {
		return false
	}
	second, err := os.Stat(b)
	return err == nil && os.SameFile(first, second)
}

// WritingTo returns a checkout whose new objects go to another directory, so that the repository stays as it is.
func (r *Repository) WritingTo(objects string) git.Checkout {
	checkout := r.Checkout
	checkout.Git = r.With(
		"GIT_OBJECT_DIRECTORY="+objects,
		"GIT_ALTERNATE_OBJECT_DIRECTORIES="+git.Quote(filepath.Join(r.CommonDir, "objects")),
	)
	return checkout
}

// LFSDir returns the directory in which the repository keeps its Git LFS objects.
func (r *Repository) LFSDir() string {
	storage := cmp.Or(r.get("lfs.storage"), "lfs")
	if !filepath.IsAbs(storage) {
		storage = filepath.Join(r.CommonDir, storage)
	}
	return filepath.Join(storage, "objects")
}

// LFSPath returns where the repository keeps one Git LFS object.
func (r *Repository) LFSPath(oid string) string {
	return filepath.Join(r.LFSDir(), strings.TrimPrefix(git.LFSPath(oid), "lfs/objects/"))
}

// HasLFSObject reports whether the repository has a Git LFS object.
func (r *Repository) HasLFSObject(oid string) bool {
	_, err := os.Stat(r.LFSPath(oid))
	return err == nil
}
