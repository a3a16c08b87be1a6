package sharefs

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"quoll/internal/policy/paths"
	"quoll/schemas/files"
)

// A private file lives on the guest's own disk, at the same path under the share's folder there. The
// folders above it on that disk only hold it, and follow the host's when those are moved or removed.

// PrivateFolder holds a folder for each share.
const PrivateFolder = "/var/lib/quoll/private"

// packageFolders are where other people's files are unpacked.
var packageFolders, _ = paths.ParseGlobs(
	"node_modules", "bower_components", ".pnpm-store", ".yarn", ".npm", "site-packages", "dist-packages", ".venv",
	"vendor", "gems", "deps", "_deps", "**/pkg/mod", ".cargo", ".cache", ".terraform",
)

func (n *node) pathOf(names ...string) []string {
	if n.IsRoot() {
		return names
	}
	return append(strings.Split(n.Path(n.Root()), "/"), names...)
}

func (n *node) onDisk(names ...string) string {
	return filepath.Join(n.share.disk.Path, filepath.Join(n.pathOf(names...)...))
}

// holdsPrivately reports whether a name in the folder is, or would be, on the guest's disk.
func (n *node) holdsPrivately(name string) bool {
	s := n.share
	if n.private || len(s.private) == 0 && !s.diskUsed.Load() {
		return n.private
	}
	return s.isPrivate(n.pathOf(name))
}

// meantPrivate reports whether the settings keep a path on the guest's disk.
func (s *share) meantPrivate(path []string) bool {
	return s.private.Cover(path) && !s.tracked.Cover(path)
}

func (s *share) isPrivate(path []string) bool {
	if s.meantPrivate(path) {
		return true
	}
	var stat unix.Stat_t
	// A folder with the mark only holds what is private.
	place := filepath.Join(s.disk.Path, filepath.Join(path...))
	return unix.Lstat(place, &stat) == nil && (stat.Mode&unix.S_IFMT != unix.S_IFDIR || !isHolder(place))
}

const holderMark = "trusted.quoll.holder"

func isHolder(folder string) bool {
	_, err := unix.Lgetxattr(folder, holderMark, nil)
	return err == nil
}

// keepsRefused reports whether a protected file, which the host will not take, is to be private
// instead. That is so that a checkout or a package which happens to have one does not fail.
func (n *node) keepsRefused(ctx context.Context, name string) bool {
	path := n.pathOf(name)
	if !paths.RunByHost.Cover(path) {
		return false
	}
	caller, _ := fuse.FromContext(ctx)
	program, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", caller.Pid))
	return packageFolders.Cover(path) || string(program) == "git\n"
}

// makeDiskFolder makes the folder on the guest's disk that holds this one's private entries.
func (n *node) makeDiskFolder() syscall.Errno {
	if n.private {
		return 0
	}
	n.share.diskUsed.Store(true)
	place := n.share.disk.Path
	err := os.MkdirAll(place, 0o755)
	for _, name := range n.pathOf() {
		if place = filepath.Join(place, name); err == nil && unix.Mkdir(place, 0o755) == nil {
			err = unix.Lsetxattr(place, holderMark, nil, 0)
		}
	}
	return fs.ToErrno(err)
}

// privateEntries lists those of the folder, or of one under it.
func (n *node) privateEntries(under ...string) (entries []fuse.DirEntry) {
	if !n.share.diskUsed.Load() {
		return nil
	}
	found, _ := os.ReadDir(n.onDisk(under...)) // Most folders have none.
	for _, entry := range found {
		path := n.pathOf(slices.Concat(under, []string{entry.Name()})...)
		if info, err := entry.Info(); err == nil && n.share.isPrivate(path) {
			stat := info.Sys().(*syscall.Stat_t)
			entries = append(entries, fuse.DirEntry{Name: entry.Name(), Mode: stat.Mode & syscall.S_IFMT, Ino: stat.Ino})
		}
	}
	return entries
}

func (n *node) removeDiskFolder(name string) {
	if n.share.diskUsed.Load() {
		_ = os.RemoveAll(n.onDisk(name)) // What is left is out of sight.
	}
}

func (n *node) renameOnDisk(name string, to *node, newName string, flags uint32) syscall.Errno {
	if errno := to.makeDiskFolder(); errno != 0 {
		return errno
	}
	return fs.ToErrno(unix.Renameat2(unix.AT_FDCWD, n.onDisk(name), unix.AT_FDCWD, to.onDisk(newName), uint(flags)))
}

// moveDiskFolder follows a rename that the host has made.
func (n *node) moveDiskFolder(name string, to *node, newName string, how files.Rename) {
	if !n.share.diskUsed.Load() || n == to && name == newName {
		return
	}
	source, target := isHolder(n.onDisk(name)), isHolder(to.onDisk(newName))
	switch {
	case how != files.Rename_exchange:
		if to.removeDiskFolder(newName); source {
			_ = n.renameOnDisk(name, to, newName, 0) // If not, its private files are out of sight.
		}
	case source && target:
		_ = n.renameOnDisk(name, to, newName, unix.RENAME_EXCHANGE)
	case source:
		_ = n.renameOnDisk(name, to, newName, 0)
	case target:
		_ = to.renameOnDisk(newName, n, name, 0)
	}
}
