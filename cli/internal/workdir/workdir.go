// Package workdir relates the caller's working directory to a VM's shares.
package workdir

import (
	"os"
	"path/filepath"
	"strings"

	"quoll/cli/internal/config"
	"quoll/cli/internal/hosttool"
)

// Real returns the working directory, with no symbolic link in its path.
func Real() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(dir)
}

// InGuest returns where a VM's commands start: its own --workdir, or else the working directory if the guest sees it.
// If it returns "", the image decides.
func InGuest(s config.Spec) string {
	if s.Workdir != "" {
		return s.Workdir
	}
	dir, err := Real()
	if err != nil {
		return ""
	}
	if guestPath, shared := s.GuestPath(dir); shared {
		return guestPath
	}
	return ""
}

// HoldsHome reports whether dir is the user's home directory, or lies above it.
func HoldsHome(dir string) bool {
	_, above := config.Within(dir, userHome())
	return above || dir == "/"
}

func userHome() string {
	home, _ := filepath.EvalSymlinks(os.Getenv("HOME")) // A home that does not exist is in no directory.
	return home
}

// Projects returns the directories from which no program is to be run on the host: those that this VM's guest
// can write, and the working directory, which another guest may have written.
func Projects(s config.Spec) hosttool.Projects {
	dirs := s.WritableFolders()
	for _, share := range s.Clones() {
		dirs = append(dirs, share.Host)
	}
	here, err := Real()
	if err == nil && mayBeProject(here) {
		dirs = append(dirs, here)
	}
	return dirs
}

// mayBeProject excludes the home directory, those above it, and its hidden ones, where users install their tools.
func mayBeProject(dir string) bool {
	fromHome, _ := config.Within(userHome(), dir)
	isHidden := strings.HasPrefix(fromHome, ".") && !strings.HasPrefix(fromHome, "..")
	return !HoldsHome(dir) && !isHidden
}
