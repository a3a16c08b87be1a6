package sharefs

import (
	"context"
	"path"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"quoll/guest/internal/caller"
	"quoll/guest/internal/fusemount"
	"quoll/guest/internal/replay"
)

// This file answers the calls that package replay makes.

// replayOf returns nil unless a request comes from a replay.
func (s *share) replayOf(ctx context.Context) *replay.Replay {
	return s.replays.Of(caller.ThreadOf(ctx))
}

func (n *node) lookUpPhantom(ctx context.Context, kind uint32, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	if kind == replay.Nothing {
		out.SetEntryTimeout(fusemount.NoCache)
		return nil, syscall.ENOENT
	}
	phantom := n.share.newNode()
	phantom.isPhantom = true
	out.Attr = fuse.Attr{Nlink: 1}
	return n.NewInode(ctx, phantom, fs.StableAttr{Mode: kind}), 0
}

func play(r *replay.Replay) {
	// The kernel takes the size from the answer to a replay, however old that is by then.
	if target := r.Dir.(*node).share.nodeByHostID(r.Node); target != nil {
		target.revalidating.Lock()
		defer target.revalidating.Unlock()
	}
	r.Play()
}

// A node is a replay.Dir.

func (n *node) HasChild(name string) bool { return n.GetChild(name) != nil }

func (n *node) OpenInMountClone(flags uint64) (int, error) {
	how := unix.OpenHow{
		Flags:   flags | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV,
	}
	mounted := n.share.mounted.Load()
	mounted.KeepReading()
	return unix.Openat2(mounted.Clone, path.Join(append([]string{"."}, n.pathOf()...)...), &how)
}
