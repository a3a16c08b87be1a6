package sharefs

import (
	"context"
	"path"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"quoll/schemas/files"
)

// A replay wakes the guest's watchers for a change that the host made, since the kernel tells them only
// of calls that are made in the guest. So we make such calls on the share, and answer them ourselves.
// No request that comes from the replaying thread changes anything.
type replay struct {
	notice
	in     *node
	thread uint32

	// pretend is what a look-up of the name finds: nothing, a phantom of that kind, or the truth.
	pretend     uint32
	takesCached bool // a removal may be of the file that the kernel had cached, and not only of a phantom
	removed     bool
}

const truth, nothing = 0, ^uint32(0)

// replaying returns nil unless a request is a replay's.
func (s *share) replaying(ctx context.Context) *replay {
	if r := s.replay.Load(); r != nil {
		if caller, ok := fuse.FromContext(ctx); ok && caller.Pid == r.thread {
			return r
		}
	}
	return nil
}

func (r *replay) about(folder *node, name string) bool {
	return r.pretend != truth && folder == r.in && name == r.name
}

func (r *replay) lookUp(ctx context.Context, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	if r.pretend == nothing {
		out.SetEntryTimeout(1) // With one of its own, the library has the kernel cache nothing.
		return nil, syscall.ENOENT
	}
	phantom := r.in.share.newNode(false)
	phantom.phantom, out.Attr = true, fuse.Attr{Nlink: 1}
	return r.in.NewInode(ctx, phantom, fs.StableAttr{Mode: r.pretend}), 0
}

// remove must not let the kernel take a real folder for dead, since that may only have been moved.
func (r *replay) remove(folder *node, name string) syscall.Errno {
	child := folder.GetChild(name)
	if r.removed = child != nil && (child.Operations().(*node).phantom || r.takesCached && !child.IsDir()); !r.removed {
		return syscall.EBUSY
	}
	return 0
}

// inFolder never leaves the share, where the calls would be real. Errors only mean that there is nothing to replay.
func (r *replay) inFolder(calls func(folder int)) {
	s := r.in.share
	r.thread = uint32(unix.Gettid())
	s.replay.Store(r)
	defer s.replay.Store(nil)
	folder, err := r.in.openByBackDoor(unix.O_PATH | unix.O_DIRECTORY)
	if err == nil {
		defer unix.Close(folder)
		calls(folder)
	}
}

func (n *node) openByBackDoor(flags uint64) (int, error) {
	return unix.Openat2(n.share.backDoor, path.Join(append([]string{"."}, n.pathOf()...)...), &unix.OpenHow{
		Flags: flags | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV,
	})
}

// removeCached also wakes those who watch the old file itself, so it comes while the kernel still has that.
func (r *replay) removeCached() {
	r.pretend, r.takesCached = nothing, true
	r.inFolder(func(folder int) { _ = unix.Unlinkat(folder, r.name, 0) })
	r.takesCached = false
}

func (r *replay) play() {
	kind := r.mode & syscall.S_IFMT
	// The kernel takes the size from the answer to a replay, however old that is by then.
	if target := r.in.share.known(r.node); target != nil {
		target.revalidating.Lock()
		defer target.revalidating.Unlock()
	}
	r.inFolder(func(folder int) {
		switch r.pretend = truth; r.what {
		case files.What_removed:
			flags := 0
			if r.pretend = kind; kind == syscall.S_IFDIR {
				flags = unix.AT_REMOVEDIR
			}
			if !r.removed {
				_ = unix.Unlinkat(folder, r.name, flags)
			}
		case files.What_made, files.What_replaced:
			if r.create(folder, kind); r.what == files.What_replaced && kind == syscall.S_IFREG {
				r.write(folder)
			}
		case files.What_written:
			r.write(folder)
		default:
			_ = unix.UtimesNanoAt(folder, r.name, nil, unix.AT_SYMLINK_NOFOLLOW)
		}
	})
}

func (r *replay) create(folder int, kind uint32) {
	switch r.pretend = nothing; kind {
	case syscall.S_IFDIR:
		if r.in.GetChild(r.name) != nil { // Somebody may have entered it meanwhile.
			r.pretend = truth
			_ = unix.UtimesNanoAt(folder, r.name, nil, unix.AT_SYMLINK_NOFOLLOW)
		} else {
			_ = unix.Mkdirat(folder, r.name, 0)
		}
	case syscall.S_IFLNK:
		_ = unix.Symlinkat(".", folder, r.name)
	case syscall.S_IFREG:
		_ = unix.Mknodat(folder, r.name, kind, 0)
	}
	r.pretend = truth
}

func (r *replay) write(folder int) {
	// Setting only the time of change counts as a write.
	_ = unix.UtimesNanoAt(folder, r.name, []unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Nsec: unix.UTIME_NOW}}, unix.AT_SYMLINK_NOFOLLOW)
	if r.mode&0o111 != 0 {
		return // While it was open for writing, nobody could run it.
	}
	if fd, err := unix.Openat(folder, r.name, unix.O_WRONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); err == nil {
		_ = unix.Close(fd)
	}
}
