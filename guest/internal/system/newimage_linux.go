package system

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"quoll/internal/bundle"
	"quoll/schemas/agent"
)

// This file puts a VM's disk over another image than it was made for. Nothing is ever deleted, and a move that is cut
// off is finished at the next start.

const ownDir = "var/lib/quoll"

// keptDirs are the parts of the root that do not depend on its image.
var keptDirs = []string{"root", "home", "opt", "srv", ownDir}

// followImage keeps all of the root for a newer build of the same image. For another image it keeps only keptDirs in
// place, since programs and their databases would not fit it, and sets the rest aside.
func followImage(disk string, setup agent.Setup) error {
	if setup.ImageName == "" {
		return nil
	}
	note := filepath.Join(disk, "image")
	wanted := setup.ImageName + "\n" + setup.ImageDigest
	noted, _ := os.ReadFile(note) // There is none until the first move.
	if string(noted) == wanted {
		return nil
	}
	name, _, _ := strings.Cut(cmp.Or(string(noted), setup.FirstImageName), "\n")
	upper := filepath.Join(disk, "upper")
	if err := os.MkdirAll(upper, 0o755); err != nil {
		return err
	}
	if name != setup.ImageName {
		if err := setAside(upper); err != nil {
			return err
		}
	}
	forgetOrigins(upper)
	unix.Sync()
	return os.WriteFile(note, []byte(wanted), 0o644)
}

func setAside(upper string) error {
	aside := filepath.Join(upper, ownDir, "set-aside-"+time.Now().UTC().Format("20060102-150405"))
	var move func(dir string) error
	move = func(dir string) error {
		entries, err := os.ReadDir(filepath.Join(upper, dir))
		if err != nil {
			return err
		}
		if err := os.MkdirAll(filepath.Join(aside, dir), 0o755); err != nil {
			return err
		}
		var errs []error
		for _, entry := range entries {
			path := filepath.Join(dir, entry.Name())
			switch {
			case slices.Contains(keptDirs, path):
			case strings.HasPrefix(ownDir, path+"/"):
				errs = append(errs, move(path))
			default:
				errs = append(errs, os.Rename(filepath.Join(upper, path), filepath.Join(aside, path)))
			}
		}
		return errors.Join(errs...)
	}
	return move(".")
}

// forgetOrigins removes the overlay's references to the inodes of the former image.
func forgetOrigins(upper string) {
	_ = filepath.WalkDir(upper, func(path string, _ fs.DirEntry, _ error) error { // It never returns an error.
		_ = unix.Lremovexattr(path, "trusted.overlay.origin") // Most files have none.
		return nil
	})
}

// FollowUser gives the VM's user the settings and the clones of the last one, if another image has another user.
// What it cannot move stays where it was.
func FollowUser(home string, uid, gid int, clones []agent.Clone) {
	last := lastHome()
	if last == "" || last == home || home == "/" || IsInShare(last) || IsInShare(home) {
		return
	}
	_ = os.MkdirAll(home, 0o755)
	entries, _ := os.ReadDir(last)
	var owned []string
	for _, entry := range entries {
		from, to := filepath.Join(last, entry.Name()), filepath.Join(home, entry.Name())
		isSetting := strings.HasPrefix(entry.Name(), ".")
		if isSetting && unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, unix.RENAME_NOREPLACE) == nil {
			owned = append(owned, to)
		}
	}
	for _, clone := range clones {
		owned = append(owned, clone.Path)
	}
	_ = os.Lchown(home, uid, gid)
	for _, top := range owned {
		_ = filepath.WalkDir(top, func(path string, _ fs.DirEntry, _ error) error {
			_ = os.Lchown(path, uid, gid)
			return nil
		})
	}
}

// lastHome returns the home directory in which an agent was last started, or "".
func lastHome() string {
	found, _ := filepath.Glob("/home/*/" + bundle.SetUpManifest) // The pattern is sound.
	home := ""
	var newest time.Time
	for _, manifest := range append(found, "/root/"+bundle.SetUpManifest) {
		if info, err := os.Stat(manifest); err == nil && info.ModTime().After(newest) {
			home, newest = filepath.Dir(manifest), info.ModTime()
		}
	}
	return home
}
