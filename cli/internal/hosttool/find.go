package hosttool

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"

	"quoll/internal/hint"
)

// ErrNotInstalled follows the name of a program that was not found.
var ErrNotInstalled = errors.New("is not installed")

// systemDirs are where a plain user's PATH, or a service's, may not reach.
var systemDirs = []string{"/usr/bin", "/usr/sbin", "/sbin", "/usr/local/bin", "/opt/homebrew/opt/e2fsprogs/sbin"}

// Find looks for a program in PATH, but not where a guest could have put one, and then in the system's directories.
// It returns the real file, beside which the program's libraries are. advice is the hint if there is none.
func Find(name string, projects Projects, advice string) (string, error) {
	for _, dir := range append(projects.Path(), systemDirs...) {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return filepath.EvalSymlinks(path)
		}
	}
	return "", hint.Wrap(fmt.Errorf("%s %w", name, ErrNotInstalled), advice)
}

// InstallAdvice says how to install a package that has those names on Debian, Fedora and Arch.
func InstallAdvice(apt, dnf, pacman string) string {
	return fmt.Sprintf("as root, run `apt-get install %s`, `dnf install %s` or `pacman -S %s`", apt, dnf, pacman)
}

// FindGit returns the user's git, from where no guest could have put one.
func FindGit(projects Projects) (string, error) {
	if runtime.GOOS == "darwin" {
		// The one in PATH may only start another, which the jail would refuse.
		if dir := projects.Output("git", "--exec-path"); dir != "" {
			return filepath.EvalSymlinks(filepath.Join(dir, "git"))
		}
	}
	return Find("git", projects, InstallAdvice("git", "git-core", "git"))
}

// FindJailedGit returns a git that can run in a jail. On Linux it prefers the system's: the one in PATH may be a
// script, or have its libraries where the jail has none.
func FindJailedGit(projects Projects) (string, error) {
	if system, err := filepath.EvalSymlinks("/usr/bin/git"); err == nil && runtime.GOOS == "linux" {
		return system, nil
	}
	return FindGit(projects)
}
