package project

import (
	"os"
	"path/filepath"
	"strings"

	"quoll/cli/internal/config"
	"quoll/internal/hint"
	"quoll/internal/readfile"
)

// Repository returns the directory outside a linked worktree that git needs there. For any other it returns "".
//
// A .git file may have come with a download, and name any repository of the user's.
// So the repository must name the worktree too.
func Repository(dir string) (string, error) {
	link := filepath.Join(dir, ".git")
	info, err := os.Lstat(link)
	if err != nil || !info.Mode().IsRegular() {
		return "", nil //nolint:nilerr // Then it is no worktree.
	}
	gitDir := readGitLink(link, "gitdir: ")
	if _, inside := config.Within(dir, gitDir); inside {
		return "", nil
	}
	worktrees := filepath.Dir(gitDir)
	if filepath.Base(worktrees) != "worktrees" || readGitLink(filepath.Join(gitDir, "gitdir"), "") != link {
		return "", hint.New("git will not work in the VM, since this is no worktree of the repository that .git names",
			"start in the main checkout, or run `git worktree repair`")
	}
	return filepath.Dir(worktrees), nil
}

// readGitLink returns the real path that one of git's files names, or "".
func readGitLink(file, prefix string) string {
	text, _ := readfile.Regular(file, readfile.MaxSettings) // Then it names none.
	path, ok := strings.CutPrefix(strings.TrimRight(string(text), "\r\n"), prefix)
	if !ok || path == "" {
		return ""
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(filepath.Dir(file), path)
	}
	path, _ = filepath.EvalSymlinks(path) // Likewise.
	return path
}
