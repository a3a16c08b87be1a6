package hostrepo

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"quoll/internal/git"
)

// BranchPrefix starts the branches that hold VMs' work. They go into no clone.
const BranchPrefix = "refs/heads/quoll/"

// BranchName returns what a message calls the branch that HEAD names. An empty ref is a detached HEAD.
func BranchName(ref string) string {
	return cmp.Or(strings.TrimPrefix(ref, "refs/heads/"), "a detached HEAD")
}

// Resolve returns the id that a ref has, or "" if there is no such ref.
func (r *Repository) Resolve(ref string) (string, error) {
	return r.Optional("rev-parse", "--quiet", "--verify", ref)
}

// Reaches reports whether commit is in the history of tip. A commit that the repository lacks is in no history.
func (r *Repository) Reaches(tip, commit string) bool {
	return r.Run("merge-base", "--is-ancestor", commit, tip) == nil
}

// IsCheckedOut reports whether any worktree is on a branch, or is rebasing it.
func (r *Repository) IsCheckedOut(ref string) bool {
	if !strings.HasPrefix(ref, "refs/heads/") {
		return false
	}
	listed, _ := r.Fields("worktree", "list", "--porcelain", "-z") // If this fails, so does updating the ref.
	if slices.Contains(listed, "branch "+ref) {
		return true
	}
	gitDirs := []string{r.CommonDir}
	worktrees, _ := os.ReadDir(filepath.Join(r.CommonDir, "worktrees")) // Most repositories have no such directory.
	for _, worktree := range worktrees {
		gitDirs = append(gitDirs, filepath.Join(r.CommonDir, "worktrees", worktree.Name()))
	}
	for _, dir := range gitDirs {
		for _, name := range []string{"rebase-merge/head-name", "rebase-apply/head-name"} {
			if strings.TrimSpace(readGitFile(filepath.Join(dir, name))) == ref {
				return true
			}
		}
	}
	return false
}

// Sign makes a commit again on other parents, with the user as its committer, as `git rebase --gpg-sign` would.
func (r *Repository) Sign(commit git.Commit, parents []string) (string, error) {
	args := []string{"commit-tree", "--gpg-sign", commit.Tree}
	for _, parent := range parents {
		args = append(args, "-p", parent)
	}
	name, rest, _ := strings.Cut(commit.Author, " <")
	email, date, _ := strings.Cut(rest, "> ")
	g := r.With("GIT_AUTHOR_NAME="+cmp.Or(name, "unknown"), "GIT_AUTHOR_EMAIL="+email, "GIT_AUTHOR_DATE=@"+date)
	id, err := g.Pipe(commit.Message, args...)
	return strings.TrimSpace(id), err
}
