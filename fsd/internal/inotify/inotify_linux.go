package inotify

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/tree"
	"quoll/schemas/files"
)

// meanings lists the events that are asked for. A write through a mapping has none until the file is closed.
var meanings = []struct {
	mask uint32
	what files.What
}{
	{unix.IN_CREATE, files.What_made},
	{unix.IN_MOVED_TO, files.What_replaced},
	{unix.IN_DELETE | unix.IN_MOVED_FROM, files.What_removed},
	{unix.IN_MODIFY | unix.IN_CLOSE_WRITE, files.What_written},
	{unix.IN_ATTRIB, files.What_attributes},
}

// A Watcher is an inotify instance. One goroutine may Wait while another uses the other methods.
type Watcher struct {
	fd     int
	buffer []byte

	// alarm is an epoll instance that has fd only during a Wait. If the runtime's poller had fd itself, each change
	// of the guest's would wake another thread.
	alarm *os.File
}

// New returns a Watcher that watches nothing yet.
func New() (*Watcher, error) {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return nil, err
	}
	alarmFD, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err == nil {
		err = unix.SetNonblock(alarmFD, true)
	}
	if err != nil {
		tree.Close(fd, alarmFD)
		return nil, err
	}
	alarm := os.NewFile(uintptr(alarmFD), "inotify")
	return &Watcher{fd: fd, buffer: make([]byte, 64<<10), alarm: alarm}, nil
}

// Close ends every watch, and makes Wait fail.
func (w *Watcher) Close() error { return errors.Join(w.alarm.Close(), unix.Close(w.fd)) }

// Add watches an open directory, and returns the watch's number, which is never zero. Since inotify takes only a path,
// Add makes dir the process's working directory for a moment, and then changes to returnTo.
func (w *Watcher) Add(dir, returnTo int) (int, error) {
	if err := unix.Fchdir(dir); err != nil {
		return 0, err
	}
	mask := uint32(unix.IN_ONLYDIR | unix.IN_DONT_FOLLOW | unix.IN_EXCL_UNLINK)
	for _, m := range meanings {
		mask |= m.mask
	}
	watch, addErr := unix.InotifyAddWatch(w.fd, ".", mask)
	returnErr := unix.Fchdir(returnTo)
	return max(watch, 0), errors.Join(addErr, returnErr)
}

// Remove ends a watch.
func (w *Watcher) Remove(watch int) {
	_, _ = unix.InotifyRmWatch(w.fd, uint32(watch)) // It may have ended already.
}

// Wait returns once there has been an event, which Events may have returned already.
func (w *Watcher) Wait() error {
	raw, err := w.alarm.SyscallConn()
	if err != nil {
		return err
	}
	var controlErr error
	isArmed := false
	err = raw.Read(func(alarm uintptr) bool {
		if isArmed {
			controlErr = unix.EpollCtl(int(alarm), unix.EPOLL_CTL_DEL, w.fd, nil)
			return true
		}
		isArmed = true
		controlErr = unix.EpollCtl(int(alarm), unix.EPOLL_CTL_ADD, w.fd, &unix.EpollEvent{Events: unix.EPOLLIN})
		return controlErr != nil
	})
	return errors.Join(err, controlErr)
}

// Events returns the oldest events, and never blocks. It may leave some in the kernel's queue.
func (w *Watcher) Events() []Event {
	size, _ := unix.Read(w.fd, w.buffer) // It fails if there is nothing to read.
	var events []Event
	for rest := w.buffer[:max(size, 0)]; len(rest) >= unix.SizeofInotifyEvent; {
		var event Event
		event, rest = parseEvent(rest)
		events = append(events, event)
	}
	return events
}

// parseEvent reads a struct inotify_event, whose fields are wd, mask, cookie, len and name.
func parseEvent(data []byte) (event Event, rest []byte) {
	watch := int32(binary.NativeEndian.Uint32(data))
	mask := binary.NativeEndian.Uint32(data[4:])
	end := unix.SizeofInotifyEvent + int(binary.NativeEndian.Uint32(data[12:]))
	event = Event{
		Watch: int(watch),
		Name:  string(bytes.TrimRight(data[unix.SizeofInotifyEvent:end], "\x00")),
		Kind:  tree.File,
		Ended: mask&(unix.IN_IGNORED|unix.IN_UNMOUNT) != 0,
	}
	for _, m := range meanings {
		if mask&m.mask != 0 {
			event.What = m.what
		}
	}
	if mask&unix.IN_ISDIR != 0 {
		event.Kind = tree.Dir
	}
	return event, data[end:]
}

// remoteFileSystems can change without this kernel's knowledge.
var remoteFileSystems = []uint32{
	unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.FUSE_SUPER_MAGIC, unix.V9FS_MAGIC,
	unix.CEPH_SUPER_MAGIC, unix.AFS_SUPER_MAGIC, unix.AFS_FS_MAGIC, unix.OCFS2_SUPER_MAGIC, unix.PROC_SUPER_MAGIC,
	unix.SYSFS_MAGIC,
	0x0bd00bd0, // Lustre
	0x01161970, // GFS2
	0x47504653, // GPFS
	0x786f4256, // VirtualBox's shared folders
}

// SeesEveryChange reports whether a watch on an open directory would miss nothing.
func SeesEveryChange(dir int) bool {
	var stat unix.Statfs_t
	return unix.Fstatfs(dir, &stat) == nil && !slices.Contains(remoteFileSystems, uint32(stat.Type))
}
