// Package replay wakes the guest's inotify watchers for a change that the host made, since the kernel tells them only
// of calls that are made in the guest. So the server makes such calls on the share, and answers them itself.
// No request that comes from the replaying thread may change anything. The package trusts the kernel and fsd.
//
// The calls' errors are ignored throughout: each means only that there is nothing to replay.
package replay

import (
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"quoll/guest/internal/fsdclient"
	"quoll/schemas/files"
)

// A Dir is the directory in which a change was made.
type Dir interface {
	// OpenInMountClone never leaves the share, outside which a replay's calls would be real.
	OpenInMountClone(flags uint64) (int, error)

	// HasChild reports whether the kernel knows a name.
	HasChild(name string) bool
}

// A Stage has the replay that is under way in one share.
type Stage struct{ current atomic.Pointer[Replay] }

// Of returns nil unless a thread is making a replay's calls.
func (s *Stage) Of(thread uint32) *Replay {
	if r := s.current.Load(); r != nil && r.thread == thread {
		return r
	}
	return nil
}

// A Replay is that of one change. Its methods must be called from a goroutine that is locked to its thread.
type Replay struct {
	fsdclient.Notice
	Dir   Dir
	Stage *Stage

	thread uint32

	// finds is what a look-up of the name is to find: the actual file, Nothing, or a phantom of that kind.
	finds uint32

	// removesCached lets a removal be of the file that the kernel had cached, and not only of a phantom.
	removesCached bool
	removed       bool
}

const (
	actual = 0

	// Nothing is the kind of file that a look-up finds if the name is to seem absent.
	Nothing = ^uint32(0)
)

// FakeLookup returns the kind of phantom that a look-up is to find, unless it is to be answered truly.
// The Replay may be nil.
func (r *Replay) FakeLookup(dir Dir, name string) (kind uint32, isFaked bool) {
	if r == nil || dir != r.Dir || name != r.Name {
		return 0, false
	}
	return r.finds, r.finds != actual
}

// AnswerRemove must not let the kernel take a real directory for dead, since that may only have been moved.
func (r *Replay) AnswerRemove(isPhantom, isFile bool) syscall.Errno {
	r.removed = isPhantom || r.removesCached && isFile
	if !r.removed {
		return syscall.EBUSY
	}
	return 0
}

// inDir runs the replay's calls with a descriptor of its directory.
func (r *Replay) inDir(calls func(dirFD int)) {
	r.thread = uint32(unix.Gettid())
	r.Stage.current.Store(r)
	defer r.Stage.current.Store(nil)
	dirFD, err := r.Dir.OpenInMountClone(unix.O_PATH | unix.O_DIRECTORY)
	if err != nil {
		return
	}
	defer unix.Close(dirFD)
	calls(dirFD)
}

// RemoveCached also wakes those who watch the old file itself, so it must come while the kernel still has that.
func (r *Replay) RemoveCached() {
	r.finds = Nothing
	r.removesCached = true
	r.inDir(func(dirFD int) { _ = unix.Unlinkat(dirFD, r.Name, 0) })
	r.removesCached = false
}

// Play makes the calls that are left.
func (r *Replay) Play() {
	kind := r.Mode & syscall.S_IFMT
	r.inDir(func(dirFD int) {
		r.finds = actual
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

func (r *Replay) playRemove(dirFD int, kind uint32) {
	if r.removed {
		return
	}
	r.finds = kind
	flags := 0
	if kind == syscall.S_IFDIR {
		flags = unix.AT_REMOVEDIR
	}
	_ = unix.Unlinkat(dirFD, r.Name, flags)
}

func (r *Replay) playCreate(dirFD int, kind uint32) {
	if kind == syscall.S_IFDIR && r.Dir.HasChild(r.Name) {
		r.playTouch(dirFD) // Somebody may have entered it meanwhile.
		return
	}
	r.finds = Nothing
	switch kind {
	case syscall.S_IFDIR:
		_ = unix.Mkdirat(dirFD, r.Name, 0)
	case syscall.S_IFLNK:
		_ = unix.Symlinkat(".", dirFD, r.Name)
	case syscall.S_IFREG:
		_ = unix.Mknodat(dirFD, r.Name, kind, 0)
	}
	r.finds = actual
}

func (r *Replay) playTouch(dirFD int) {
	_ = unix.UtimesNanoAt(dirFD, r.Name, nil, unix.AT_SYMLINK_NOFOLLOW)
}

func (r *Replay) playWrite(dirFD int) {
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
