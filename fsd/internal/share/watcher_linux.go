package share

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/tree"
	"quoll/schemas/files"
)

// A write through a mapping has no event until the file is closed.
var meanings = []struct {
	mask uint32
	what files.What
}{
	{unix.IN_CREATE, files.What_made}, {unix.IN_MOVED_TO, files.What_replaced}, {unix.IN_DELETE | unix.IN_MOVED_FROM, files.What_removed},
	{unix.IN_MODIFY | unix.IN_CLOSE_WRITE, files.What_written}, {unix.IN_ATTRIB, files.What_attributes},
}

// A watcher is an inotify instance.
type watcher struct {
	fd     int
	file   *os.File
	buffer []byte

	mu      sync.Mutex
	pending []event
}

func newWatcher() (*watcher, error) {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return nil, err
	}
	return &watcher{fd: fd, file: os.NewFile(uintptr(fd), "inotify"), buffer: make([]byte, 64<<10)}, nil
}

// add goes by the working folder, since inotify takes only a path, and then leaves that for another.
func (w *watcher) add(folder, rest int) (int, error) {
	if err := unix.Fchdir(folder); err != nil {
		return 0, err
	}
	mask := uint32(unix.IN_ONLYDIR | unix.IN_DONT_FOLLOW | unix.IN_EXCL_UNLINK)
	for _, m := range meanings {
		mask |= m.mask
	}
	watch, err := unix.InotifyAddWatch(w.fd, ".", mask)
	return max(watch, 0), errors.Join(err, unix.Fchdir(rest))
}

func (w *watcher) remove(watch int) { _, _ = unix.InotifyRmWatch(w.fd, uint32(watch)) } // It may have ended.

// wait returns once events has something to return, unless another call takes it first.
func (w *watcher) wait() error {
	raw, err := w.file.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Read(func(uintptr) bool { return w.read() })
}

func (w *watcher) events() []event {
	w.read()
	w.mu.Lock()
	defer w.mu.Unlock()
	events := w.pending
	w.pending = nil
	return events
}

// read takes a bounded part of what the kernel has, and reports whether anything is pending.
func (w *watcher) read() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	size, _ := unix.Read(w.fd, w.buffer)
	for rest := w.buffer[:max(size, 0)]; len(rest) >= unix.SizeofInotifyEvent; {
		mask, end := binary.NativeEndian.Uint32(rest[4:]), unix.SizeofInotifyEvent+int(binary.NativeEndian.Uint32(rest[12:]))
		e := event{
			watch: int(int32(binary.NativeEndian.Uint32(rest))), name: string(bytes.TrimRight(rest[unix.SizeofInotifyEvent:end], "\x00")),
			kind: tree.File, ended: mask&(unix.IN_IGNORED|unix.IN_UNMOUNT) != 0,
		}
		for _, m := range meanings {
			if mask&m.mask != 0 {
				e.what = m.what
			}
		}
		if mask&unix.IN_ISDIR != 0 {
			e.kind = tree.Dir
		}
		w.pending, rest = append(w.pending, e), rest[end:]
	}
	return len(w.pending) > 0
}

// remote are the file systems that can change without this kernel's knowledge.
var remote = []uint32{
	unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.FUSE_SUPER_MAGIC, unix.V9FS_MAGIC, unix.CEPH_SUPER_MAGIC,
	unix.AFS_SUPER_MAGIC, unix.AFS_FS_MAGIC, unix.OCFS2_SUPER_MAGIC, unix.PROC_SUPER_MAGIC, unix.SYSFS_MAGIC,
	0x0bd00bd0, 0x01161970, 0x47504653, 0x786f4256, // Lustre, GFS2, GPFS and VirtualBox's shares.
}

func seesEveryChange(folder int) bool {
	var stat unix.Statfs_t
	return unix.Fstatfs(folder, &stat) == nil && !slices.Contains(remote, uint32(stat.Type))
}
