package hostrepo

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"quoll/cli/internal/config"
	"quoll/cli/internal/hosttool"
	"quoll/internal/git"
	"quoll/internal/hint"
)

// Git 2.38 is the first that can merge with no working tree.
const (
	oldestMajor = 2
	oldestMinor = 38
)

// ErrNoRepository means that a directory is in no repository that could be cloned.
var ErrNoRepository = errors.New("is not in a git repository")

// Find returns the top of the repository that dir is in. A repository that holds the home directory does not count.
func Find(dir string) (string, error) {
	home, _ := filepath.EvalSymlinks(os.Getenv("HOME")) // With no home directory, only the root is refused.
	for top := dir; ; top = filepath.Dir(top) {
		if _, holdsHome := config.Within(top, home); holdsHome || top == "/" {
			return "", fmt.Errorf("%s %w, other than one that holds your home directory", dir, ErrNoRepository)
		}
		if _, err := os.Lstat(filepath.Join(top, ".git")); err == nil {
			return top, nil
		}
	}
}

// Check returns the reason why dir cannot be cloned, or nil if it can.
func Check(ctx context.Context, dir string) error {
	top, err := Find(dir)
	if err != nil {
		return hint.Wrap(err, "share it as review instead of clone")
	}
	if top != dir {
		return hint.Wrapf(fmt.Errorf("%s is only a part of a repository", dir), "share %s as the clone", top)
	}
	r, err := Open(ctx, top, "")
	if err != nil {
		return err
	}
	return CheckVersion(r.Git)
}

// CheckVersion refuses a git that is too old for clone mode.
func CheckVersion(g git.Git) error {
	version, err := g.Line("version")
	if err != nil {
		return err
	}
	var major, minor int
	_, _ = fmt.Sscanf(version, "git version %d.%d", &major, &minor) // A version that cannot be read is too old.
	if major < oldestMajor || (major == oldestMajor && minor < oldestMinor) {
		return fmt.Errorf("clone mode needs git %d.%d or later on this machine, which has %s",
			oldestMajor, oldestMinor, version)
	}
	return nil
}

// Ignores reports whether the repository at top ignores a directory in it, which a clone would then lack.
func Ignores(ctx context.Context, top, dir string) bool {
	r, err := Open(ctx, top, "")
	if err != nil || dir == top {
		return false
	}
	return r.With("GIT_LITERAL_PATHSPECS=0").Run("check-ignore", "--quiet", "--", dir) == nil
}

// FindWorkingTree finds the working tree of one of the user's git directories, trying the candidates first.
// head is the path of that tree's HEAD, relative to gitDir. A bare repository has no working tree.
func FindWorkingTree(ctx context.Context, gitDir string, candidates []string) (top, head string, found bool) {
	named := hosttool.Projects(candidates).Output("git", "config", "--file", gitDir+"/config", "core.worktree")
	dirs := slices.Clone(candidates)
	if named != "" && !filepath.IsAbs(named) {
		dirs = append(dirs, filepath.Join(gitDir, named))
	}
	dirs = append(dirs, filepath.Dir(gitDir))
	for _, dir := range dirs {
		if _, err := os.Lstat(filepath.Join(dir, ".git")); err != nil {
			continue
		}
		r, err := Open(ctx, dir, "")
		if err == nil && SameFile(r.CommonDir, gitDir) {
			ownDir, _ := config.Within(gitDir, r.GitDir)
			return dir, filepath.Join(ownDir, "HEAD"), true
		}
	}
	return "", "", false
}
