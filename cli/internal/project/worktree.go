package project

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"quoll/cli/internal/config"
	"quoll/internal/readfile"
)

// Repository returns the folder, outside a linked worktree, that git needs there. It is empty for any other folder.
//
// A .git file may have come with a download, and name any repository of the user's. So the repository must name the worktree too.
func Repository(folder string) (string, error) {
	link := filepath.Join(folder, ".git")
	if info, err := os.Lstat(link); err != nil || !info.Mode().IsRegular() {
		return "", nil //nolint:nilerr // Then it is no worktree.
	}
	own := follow(link, "gitdir: ")
	common := filepath.Dir(filepath.Dir(own))
	if _, inside := config.Within(folder, own); inside {
		return "", nil
	} else if filepath.Base(filepath.Dir(own)) != "worktrees" || follow(filepath.Join(own, "gitdir"), "") != link {
		return "", errors.New("git will not work in the VM, since this is no worktree of the repository that .git names\nhint: start in the main checkout, or run `git worktree repair`")
	}
	return common, nil
}

// follow returns the real path that one of git's files names, or "".
func follow(file, prefix string) string {
	text, _ := readfile.Regular(file, readfile.MaxSettings) // Then it names none.
	path, ok := strings.CutPrefix(strings.TrimRight(string(text), "\r\n"), prefix)
	if !ok || path == "" {
		return ""
	} else if !filepath.IsAbs(path) {
		path = filepath.Join(filepath.Dir(file), path)
	}
	path, _ = filepath.EvalSymlinks(path)
	return path
}
