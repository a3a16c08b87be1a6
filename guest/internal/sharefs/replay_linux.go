package sharefs

import (
	"context"
	"path"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"quoll/guest/internal/fsdclient"
	"quoll/guest/internal/fusemount"
	"quoll/schemas/files"
)

// A replay wakes the guest's inotify watchers for a change that the host made, since the kernel tells them only of
// calls that are made in the guest. So the server makes such calls on the share, and answers them itself.
// No request that comes from the replaying thread changes anything.
//
// The calls' errors are ignored throughout: each means only that there is nothing to replay.
type replay struct {
	fsdclient.Notice
	dir    *node
	thread uint32

	// lookupFinds is what a look-up of the name is to find: findReal, findNothing, or a phantom of that kind.
	lookupFinds uint32

	// removesCached lets a removal be of the file that the kernel had cached, and not only of a phantom.
	removesCached bool
	removed       bool
}

const (
	findReal    = 0
	findNothing = ^uint32(0)
)

// replayOf returns nil unless a request comes from a replay.
func (s *share) replayOf(ctx context.Context) *replay {
	if r := s.replay.Load(); r != nil && callerOf(ctx) == r.thread {
		return r
	}
	return nil
}

func (r *replay) fakesLookup(dir *node, name string) bool {
	return r.lookupFinds != findReal && dir == r.dir && name == r.Name
}

func (r *replay) answerLookup(ctx context.Context, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	if r.lookupFinds == findNothing {
		out.SetEntryTimeout(fusemount.NoCache)
		return nil, syscall.ENOENT
	}
	phantom := r.dir.share.newNode()
	phantom.isPhantom = true
	out.Attr = fuse.Attr{Nlink: 1}
	return r.dir.NewInode(ctx, phantom, fs.StableAttr{Mode: r.lookupFinds}), 0
}

// answerRemove must not let the kernel take a real directory for dead, since that may only have been moved.
func (r *replay) answerRemove(dir *node, name string) syscall.Errno {
	child := dir.GetChild(name)
	r.removed = child != nil && (nodeOf(child).isPhantom || r.removesCached && !child.IsDir())
	if !r.removed {
		return syscall.EBUSY
	}
	return 0
}

// inDir runs the replay's calls with a descriptor of its directory.
func (r *replay) inDir(calls func(dirFD int)) {
	s := r.dir.share
	r.thread = uint32(unix.Gettid())
	s.replay.Store(r)
	defer s.replay.Store(nil)
	dirFD, err := r.dir.openInMountClone(unix.O_PATH | unix.O_DIRECTORY)
	if err != nil {
		return
	}
	defer unix.Close(dirFD)
	calls(dirFD)
}

// openInMountClone opens the node's path. It never leaves the share, outside which a replay's calls would be real.
func (n *node) openInMountClone(flags uint64) (int, error) {
	how := unix.OpenHow{
		Flags:   flags | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV,
	}
	return unix.Openat2(n.share.mountClone, path.Join(append([]string{"."}, n.pathOf()...)...), &how)
}

// removeCached also wakes those who watch the old file itself, so it must come while the kernel still has that.
func (r *replay) removeCached() {
	r.lookupFinds = findNothing
	r.removesCached = true
	r.inDir(func(dirFD int) { _ = unix.Unlinkat(dirFD, r.Name, 0) })
	r.removesCached = false
}

func (r *replay) play() {
	// The kernel takes the size from the answer to a replay, however old that is by then.
	if target := r.dir.share.nodeByHostID(r.Node); target != nil {
		target.revalidating.Lock()
		defer target.revalidating.Unlock()
	}
	kind := r.Mode & syscall.S_IFMT
	r.inDir(func(dirFD int) {
		r.lookupFinds = findReal
		switch r.What {
		case files.What_removed:
			r.playRemove(dirFD, kind)
		case files.What_made, files.What_replaced:
			r.playCreate(dirFD, kind)
			if r.What == files.What_replaced && kind == syscall.S_IFREG {
				r.playWrite(dirFD)
			}
		case files.What_written:
			r.playWrite(dirFD)
		default:
			r.playTouch(dirFD)
		}
	})
}

func (r *replay) playRemove(dirFD int, kind uint32) {
	if r.removed {
		return
	}
	r.lookupFinds = kind
	flags := 0
	if kind == syscall.S_IFDIR {
		flags = unix.AT_REMOVEDIR
	}
	_ = unix.Unlinkat(dirFD, r.Name, flags)
}

func (r *replay) playCreate(dirFD int, kind uint32) {
	if kind == syscall.S_IFDIR && r.dir.GetChild(r.Name) != nil {
		r.playTouch(dirFD) // Somebody may have entered it meanwhile.
		return
	}
	r.lookupFinds = findNothing
	switch kind {
	case syscall.S_IFDIR:
		_ = unix.Mkdirat(dirFD, r.Name, 0)
	case syscall.S_IFLNK:
		_ = unix.Symlinkat(".", dirFD, r.Name)
	case syscall.S_IFREG:
		_ = unix.Mknodat(dirFD, r.Name, kind, 0)
	}
	r.lookupFinds = findReal
}

func (r *replay) playTouch(dirFD int) {
	_ = unix.UtimesNanoAt(dirFD, r.Name, nil, unix.AT_SYMLINK_NOFOLLOW)
}

func (r *replay) playWrite(dirFD int) {
	// Setting only the mtime counts as a write.
	onlyMtime := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Nsec: unix.UTIME_NOW}}
	_ = unix.UtimesNanoAt(dirFD, r.Name, onlyMtime, unix.AT_SYMLINK_NOFOLLOW)
	if r.Mode&0o111 != 0 {
		return // While it was open for writing, nobody could run it.
	}
	fd, err := unix.Openat(dirFD, r.Name, unix.O_WRONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err == nil {
		_ = unix.Close(fd)
	}
}
