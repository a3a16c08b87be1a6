package sharefs

import (
	"context"
	"fmt"
	"os"
	"strings"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"quoll/internal/policy/paths"
)

// packageDirs are where other people's files are unpacked.
var packageDirs, _ = paths.ParseGlobs(
	"node_modules", "bower_components", ".pnpm-store", ".yarn", ".npm", "site-packages", "dist-packages", ".venv",
	"vendor", "gems", "deps", "_deps", "**/pkg/mod", ".cargo", ".cache", ".terraform",
)

// pathOf returns the path from the share's root to the node, or to names under it.
func (n *node) pathOf(names ...string) []string {
	if n.IsRoot() {
		return names
	}
	return append(strings.Split(n.Path(n.Root()), "/"), names...)
}

// isPrivateName reports whether a name in the directory is on the guest's disk, or would be made there.
func (n *node) isPrivateName(name string) bool {
	if n.isPrivate {
		return true
	}
	private := n.share.private
	return (private.HasPatterns() || private.Exists()) && private.IsPrivate(n.pathOf(name))
}

// keepsRefusedFile reports whether a protected file, which the host will not take, is to be private instead. That is
// so that a checkout or a package which happens to have one does not fail.
func (n *node) keepsRefusedFile(ctx context.Context, name string) bool {
	path := n.pathOf(name)
	if !paths.RunByHost.Cover(path) {
		return false
	}
	program, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", callerOf(ctx))) // A caller that has gone is not git.
	return packageDirs.Cover(path) || string(program) == "git\n"
}

// prepareForPrivateEntry makes sure that the directory has a place on the guest's disk.
func (n *node) prepareForPrivateEntry() syscall.Errno {
	if n.isPrivate {
		return 0
	}
	return fs.ToErrno(n.share.private.MakePlaceholders(n.pathOf()))
}

// privateEntries lists those of the directory, or of one under it.
func (n *node) privateEntries(under ...string) []fuse.DirEntry {
	if !n.share.private.Exists() {
		return nil
	}
	return n.share.private.Entries(n.pathOf(under...))
}
