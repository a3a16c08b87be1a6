// Package privatedir keeps a share's private files, which never reach the host. Such a file lives on the guest's own
// disk, at the same path under the share's private directory. The directories above it there are placeholders: they
// only hold it, and follow the host's directories when those are moved or removed.
//
// A path is the names from the share's root. It comes from the guest's kernel, which is trusted.
package privatedir

import (
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"quoll/internal/policy/paths"
	"quoll/schemas/agent"
)

// Root holds a private directory for each share.
const Root = "/var/lib/quoll/private"

// placeholderAttribute is the extended attribute that marks a placeholder.
const placeholderAttribute = "trusted.quoll.holder"

// A Dir is one share's private directory. It is made when it is first needed.
type Dir struct {
	path string

	// What private covers is private, unless tracked covers it too.
	private, tracked paths.Globs

	exists atomic.Bool

	// placeholderChanges grows after a placeholder has been made or moved.
	placeholderChanges atomic.Uint64
}

// Open returns a share's private directory.
func Open(share agent.Share) (*Dir, error) {
	private, err := paths.ParseGlobs(share.Private...)
	if err != nil {
		return nil, err
	}
	tracked, err := paths.ParseGlobs(share.Tracked...)
	if err != nil {
		return nil, err
	}
	d := &Dir{path: filepath.Join(Root, url.PathEscape(share.Path)), private: private, tracked: tracked}
	d.exists.Store(unix.Access(d.path, unix.F_OK) == nil)
	return d, d.followPatterns(share)
}

// packageDirs are where other people's files are unpacked.
var packageDirs, _ = paths.ParseGlobs(
	"node_modules", "bower_components", ".pnpm-store", ".yarn", ".npm", "site-packages", "dist-packages", ".venv",
	"vendor", "gems", "deps", "_deps", "**/pkg/mod", ".cargo", ".cache", ".terraform",
)

// KeepsProtected reports whether a protected file at a path is to be private, and not held. A package that happens to
// have one is nothing for the user to review.
func KeepsProtected(path []string) bool { return packageDirs.Cover(path) }

// OnDisk returns where a path is, or would be, on the guest's disk.
func (d *Dir) OnDisk(path []string) string { return filepath.Join(d.path, filepath.Join(path...)) }

// Exists reports whether the share has ever had a private file.
func (d *Dir) Exists() bool { return d.exists.Load() }

// HasPatterns reports whether the settings make any path private.
func (d *Dir) HasPatterns() bool { return len(d.private) > 0 }

// MatchesPatterns reports whether the settings make a path private.
func (d *Dir) MatchesPatterns(path []string) bool {
	return d.private.Cover(path) && !d.tracked.Cover(path)
}

// IsPrivate reports whether a path is on the guest's disk, or would be made there.
func (d *Dir) IsPrivate(path []string) bool {
	if d.MatchesPatterns(path) {
		return true
	}
	file := d.OnDisk(path)
	var stat unix.Stat_t
	if err := unix.Lstat(file, &stat); err != nil {
		return false
	}
	return stat.Mode&unix.S_IFMT != unix.S_IFDIR || !isPlaceholder(file)
}

func isPlaceholder(dir string) bool {
	_, err := unix.Lgetxattr(dir, placeholderAttribute, nil)
	return err == nil
}

// Settle gives a new file the group that it inherits from its parent, and the setuid and setgid bits of the mode that
// was asked for, which a chown has taken from it. It updates made, which has the file's attributes.
func (d *Dir) Settle(path []string, mode uint32, parent fuse.Attr, made *fuse.Attr) error {
	inheritsGroup := parent.Mode&unix.S_ISGID != 0
	if inheritsGroup {
		made.Gid = parent.Gid
		if err := unix.Lchown(d.OnDisk(path), -1, int(made.Gid)); err != nil {
			return err
		}
	}
	setID := mode & (unix.S_ISUID | unix.S_ISGID)
	if inheritsGroup && made.IsDir() {
		setID |= unix.S_ISGID
	}
	if setID == 0 {
		return nil
	}
	made.Mode |= setID
	return unix.Chmod(d.OnDisk(path), made.Mode&^unix.S_IFMT)
}

// MakePlaceholders makes the directories that hold the private entries of the host's directory at a path.
func (d *Dir) MakePlaceholders(path []string) error {
	d.exists.Store(true)
	defer d.placeholderChanges.Add(1)
	if err := os.MkdirAll(d.path, 0o755); err != nil {
		return err
	}
	dir := d.path
	for _, name := range path {
		dir = filepath.Join(dir, name)
		if err := unix.Mkdir(dir, 0o755); err != nil {
			continue // It usually exists. If it does not, making the private file fails.
		}
		if err := unix.Lsetxattr(dir, placeholderAttribute, nil, 0); err != nil {
			return err
		}
	}
	return nil
}

// Entries lists the private entries of the host's directory at a path.
func (d *Dir) Entries(path []string) []fuse.DirEntry {
	found, _ := os.ReadDir(d.OnDisk(path)) // Most directories have no placeholder.
	var entries []fuse.DirEntry
	for _, entry := range found {
		info, err := entry.Info()
		if err != nil || !d.IsPrivate(append(slices.Clip(path), entry.Name())) {
			continue
		}
		stat := info.Sys().(*syscall.Stat_t)
		entries = append(entries, fuse.DirEntry{Name: entry.Name(), Mode: stat.Mode & syscall.S_IFMT, Ino: stat.Ino})
	}
	return entries
}

// TopDirs returns the paths of the directories that a pattern has made private, and whose parents are not.
func (d *Dir) TopDirs() []string { return d.topDirsIn(nil) }

func (d *Dir) topDirsIn(placeholder []string) []string {
	entries, _ := os.ReadDir(d.OnDisk(placeholder)) // The share may never have had a private file.
	var found []string
	for _, entry := range entries {
		path := append(slices.Clip(placeholder), entry.Name())
		switch {
		case !entry.IsDir():
		case d.MatchesPatterns(path):
			found = append(found, filepath.Join(path...))
		case isPlaceholder(d.OnDisk(path)):
			found = append(found, d.topDirsIn(path)...)
		}
	}
	return found
}

// Rename is renameat2 on the guest's disk. The target's directory must be there.
func (d *Dir) Rename(from, to []string, flags uint32) error {
	defer d.placeholderChanges.Add(1)
	return unix.Renameat2(unix.AT_FDCWD, d.OnDisk(from), unix.AT_FDCWD, d.OnDisk(to), uint(flags))
}

// FollowRemoval removes the placeholder of a directory that has been removed on the host.
func (d *Dir) FollowRemoval(path []string) {
	_ = os.RemoveAll(d.OnDisk(path)) // Whatever is left is out of sight.
}

// FollowRename moves placeholders as their directories have been moved, or exchanged, on the host.
func (d *Dir) FollowRename(from, to []string, exchanged bool) {
	if slices.Equal(from, to) {
		return
	}
	hasSource := isPlaceholder(d.OnDisk(from))
	hasTarget := exchanged && isPlaceholder(d.OnDisk(to))
	if !exchanged {
		d.FollowRemoval(to) // That may also be a pipe, a socket or a device that has been replaced.
	}
	switch {
	case hasSource && hasTarget:
		d.movePlaceholder(from, to, unix.RENAME_EXCHANGE)
	case hasSource:
		d.movePlaceholder(from, to, 0)
	case hasTarget:
		d.movePlaceholder(to, from, 0)
	}
}

// movePlaceholder reports no failure, since the host's rename has been made. The private files are then out of sight.
func (d *Dir) movePlaceholder(from, to []string, flags uint32) {
	if err := d.MakePlaceholders(to[:len(to)-1]); err == nil {
		_ = d.Rename(from, to, flags)
	}
}
