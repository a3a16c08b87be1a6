// Package privatemount mounts a share's private directories from the guest's disk, so that they need no FUSE request.
// A mount only makes things faster: without it, the same files are served through FUSE. It trusts the guest's kernel.
//
// The kernel refuses to remove or rename a mount point, and asks nobody first. But it does look the name up again if
// that is not cached, and always looks up the target of a rename. So a mount is taken away in the look-up that comes
// before such a call. A directory's name stays uncached while the directory may be about to go, which is from when a
// process has opened it or removed something from it, until something is made there or that process ends.
package privatemount

import (
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"golang.org/x/sys/unix"

	"quoll/guest/internal/caller"
	"quoll/guest/internal/fusemount"
)

const (
	// maxMounts bounds those of one share. Further directories are served through FUSE.
	maxMounts = 256

	// graceLookups is how many look-ups go uncached after any sign that a directory may be about to go.
	graceLookups = 32

	// mountTimeout bounds a look-up's wait for a mount, which may itself be waiting for that look-up.
	mountTimeout = 200 * time.Millisecond
)

// A Dir is a private directory whose parent is not private.
type Dir interface {
	fs.InodeEmbedder

	// Place returns its path from the share's root, and where it is on the guest's disk.
	Place() (path, onDisk string)
}

// expire has the kernel look a Dir's name up again before its next use.
func expire(dir Dir) {
	if name, parent := dir.EmbeddedInode().Parent(); parent != nil {
		fusemount.Expire(parent, name)
	}
}

// Mounts are those of one share. A nil *Mounts mounts nothing.
type Mounts struct {
	// root is the share's mount point, as programs see it.
	root     int
	watchers watchers

	mu       sync.Mutex
	mounts   map[Dir]*mount
	mounting map[Dir]chan struct{}
	threads  map[uint32]bool // those that are mounting
}

// A mount's fields are guarded by its Mounts' mu.
type mount struct {
	dir     Dir
	fd      int // the mount itself
	listing int // the directory, open for reading
	inode   uint64
	watch   int

	// isCached says that the kernel may have the name cached.
	isCached bool
	grace    int
	openers  []int
}

// New returns the Mounts of the share whose root is given, or nil if the kernel lacks something.
func New(root int) *Mounts {
	m := &Mounts{root: root, mounts: map[Dir]*mount{}, mounting: map[Dir]chan struct{}{}, threads: map[uint32]bool{}}
	if err := m.watchers.open(); err != nil {
		return nil
	}
	go m.watch()
	return m
}

// An Answer says how the look-up of a Dir is to be answered.
type Answer int

// The answers.
const (
	Cached Answer = iota
	Uncached

	// Stale has the kernel take away the mount in every namespace, and look again.
	Stale
)

// LookUp must be told of each look-up of a Dir. isKnown says that the kernel has had the name before.
func (m *Mounts) LookUp(dir Dir, thread uint32, isKnown bool) Answer {
	if m == nil {
		return Cached
	}
	m.mu.Lock()
	mounted, isMounter := m.mounts[dir], m.threads[thread]
	m.mu.Unlock()
	switch {
	case isMounter:
		return Uncached
	case mounted == nil:
		if isKnown && !isTakingAway(dir, caller.Of(thread)) {
			m.Mount(dir)
		}
		return Uncached
	case m.isEmpty(mounted):
		if isTakingAway(dir, caller.Of(thread)) && m.unmount(dir) {
			return Stale
		}
		return Uncached
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	mounted.grace = max(mounted.grace-1, 0)
	mounted.openers = slices.DeleteFunc(mounted.openers, func(pid int) bool { return unix.Kill(pid, 0) != nil })
	mounted.isCached = mounted.grace == 0 && len(mounted.openers) == 0
	if mounted.isCached {
		return Cached
	}
	return Uncached
}

func isTakingAway(dir Dir, call caller.Call) bool {
	path, _ := dir.Place()
	takesAway := call.Kind == caller.Remove || call.Kind == caller.Rename
	return takesAway && slices.Contains(call.Names(), filepath.Base(path))
}

// LookUpBeside must be told of each look-up of another name in a directory that holds a Dir.
func (m *Mounts) LookUpBeside(parent *fs.Inode, thread uint32) {
	var dirs []Dir
	m.mu.Lock()
	for dir := range m.mounts {
		if _, above := dir.EmbeddedInode().Parent(); above == parent && !m.threads[thread] {
			dirs = append(dirs, dir)
		}
	}
	m.mu.Unlock()
	if len(dirs) == 0 {
		return
	}
	call := caller.Of(thread)
	for _, dir := range dirs {
		if call.Kind == caller.Rename && isTakingAway(dir, call) {
			m.unmount(dir)
			go expire(dir) // That waits for the rename.
		}
	}
}

// Mount mounts a Dir if it is not mounted, and waits for that unless it takes long.
func (m *Mounts) Mount(dir Dir) {
	if m == nil {
		return
	}
	m.mu.Lock()
	done := m.mounting[dir]
	if done == nil && (len(m.mounts) < maxMounts || m.mounts[dir] != nil) {
		done = make(chan struct{})
		m.mounting[dir] = done
		go m.mountOnOwnThread(dir, done)
	}
	m.mu.Unlock()
	if done == nil {
		return
	}
	select {
	case <-done:
	case <-time.After(mountTimeout):
	}
}

// mountOnOwnThread lets LookUp tell the mount's own look-ups from others.
func (m *Mounts) mountOnOwnThread(dir Dir, done chan struct{}) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	thread := uint32(unix.Gettid())
	m.mu.Lock()
	m.threads[thread] = true
	m.mu.Unlock()
	_ = m.mount(dir) // Then it is served through FUSE.
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.threads, thread)
	delete(m.mounting, dir)
	close(done)
}

func (m *Mounts) mount(dir Dir) error {
	path, onDisk := dir.Place()
	how := unix.OpenHow{
		Flags:   unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV,
	}
	target, err := unix.Openat2(m.root, path, &how) // This fails if it is mounted already.
	if err != nil {
		return err
	}
	defer unix.Close(target)
	m.unmount(dir) // The kernel may have taken an earlier mount away with a directory above.

	added := &mount{dir: dir, fd: -1, listing: -1, grace: graceLookups}
	if err := m.attach(added, onDisk, target); err != nil {
		m.release(added)
		return err
	}
	return nil
}

func (m *Mounts) attach(added *mount, onDisk string, target int) (err error) {
	added.listing, err = unix.Open(onDisk, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	added.fd, err = unix.OpenTree(added.listing, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH)
	if err != nil {
		return err
	}
	if err := m.watchers.add(added); err != nil {
		return err
	}
	const byDescriptors = unix.MOVE_MOUNT_F_EMPTY_PATH | unix.MOVE_MOUNT_T_EMPTY_PATH
	if err := unix.MoveMount(added.fd, "", target, "", byDescriptors); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.mounts[added.dir] = added
	return nil
}

// Forget must follow the kernel's forgetting a Dir, whose mount has gone then.
func (m *Mounts) Forget(dir Dir) {
	if m != nil {
		m.unmount(dir)
	}
}

// unmount reports whether the Dir was mounted. Whoever is in it can go on using its files.
func (m *Mounts) unmount(dir Dir) bool {
	m.mu.Lock()
	mounted := m.mounts[dir]
	delete(m.mounts, dir)
	m.mu.Unlock()
	if mounted == nil {
		return false
	}
	_ = unix.Unmount(procPath(mounted.fd), unix.MNT_DETACH) // The kernel may have taken it away already.
	m.release(mounted)
	return true
}

func (m *Mounts) release(mounted *mount) {
	m.watchers.remove(mounted)
	m.mu.Lock()
	defer m.mu.Unlock()
	// Nothing was written through either.
	_ = errors.Join(unix.Close(mounted.fd), unix.Close(mounted.listing))
	mounted.listing = -1
}

func procPath(fd int) string { return fmt.Sprint("/proc/self/fd/", fd) }

func (m *Mounts) isEmpty(mounted *mount) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, err := unix.Seek(mounted.listing, 0, 0); err != nil {
		return true
	}
	var buffer [512]byte // That takes ".", ".." and any one name.
	size, err := unix.Getdents(mounted.listing, buffer[:])
	if err != nil {
		return true
	}
	_, count, _ := unix.ParseDirent(buffer[:size], 1, nil)
	return count == 0
}
