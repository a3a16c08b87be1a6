package privatemount

import (
	"bytes"
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"
)

// maxOpeners bounds the processes that are remembered for one directory. The oldest is forgotten first.
const maxOpeners = 16

// watchers tell of what is done in the mounted directories. An open waits for its answer, so it is never missed.
type watchers struct{ opens, changes int }

const openEvents = unix.FAN_OPEN_PERM | unix.FAN_ONDIR

func (w *watchers) open() (err error) {
	w.opens, err = unix.FanotifyInit(
		unix.FAN_CLASS_CONTENT|unix.FAN_CLOEXEC|unix.FAN_NONBLOCK,
		unix.O_RDONLY|unix.O_CLOEXEC,
	)
	if err != nil {
		return err
	}
	w.changes, err = unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	return err
}

func (w *watchers) add(m *mount) error {
	var stat unix.Stat_t
	if err := unix.Fstat(m.listing, &stat); err != nil {
		return err
	}
	m.inode = stat.Ino
	watch, err := unix.InotifyAddWatch(w.changes, procPath(m.listing), unix.IN_CREATE|unix.IN_DELETE|unix.IN_MOVED_FROM)
	if err != nil {
		return err
	}
	m.watch = watch
	return unix.FanotifyMark(w.opens, unix.FAN_MARK_ADD, openEvents, m.listing, ".")
}

// remove ignores its errors, since the watches may never have been made, or have ended with the directory.
func (w *watchers) remove(m *mount) {
	_, _ = unix.InotifyRmWatch(w.changes, uint32(m.watch))
	_ = unix.FanotifyMark(w.opens, unix.FAN_MARK_REMOVE, openEvents, m.listing, ".")
}

// watch never returns. It takes the changes first, since those that wait came before any open that does.
func (m *Mounts) watch() {
	buffer := make([]byte, 16<<10)
	for {
		both := []unix.PollFd{
			{Fd: int32(m.watchers.opens), Events: unix.POLLIN},
			{Fd: int32(m.watchers.changes), Events: unix.POLLIN},
		}
		_, _ = unix.Poll(both, -1) // An interruption only makes it look again.
		if size, _ := unix.Read(m.watchers.changes, buffer); size > 0 {
			m.noteChanges(bytes.NewBuffer(buffer[:size]))
		} else if size, _ := unix.Read(m.watchers.opens, buffer); size > 0 {
			m.answerOpens(bytes.NewBuffer(buffer[:size]))
		}
	}
}

func (m *Mounts) noteChanges(events *bytes.Buffer) {
	var event struct {
		Watch              int32
		Mask, Cookie, Size uint32
	}
	for binary.Read(events, binary.NativeEndian, &event) == nil {
		events.Next(int(event.Size))
		isWatched := func(mounted *mount) bool { return mounted.watch == int(event.Watch) }
		if event.Mask&unix.IN_CREATE != 0 {
			m.change(isWatched, func(mounted *mount) { mounted.openers = nil })
		} else {
			m.uncache(isWatched, nil)
		}
	}
}

func (m *Mounts) answerOpens(events *bytes.Buffer) {
	var event unix.FanotifyEventMetadata
	for binary.Read(events, binary.NativeEndian, &event) == nil {
		var stat unix.Stat_t
		_ = unix.Fstat(int(event.Fd), &stat) // Then it is no directory of ours.
		m.uncache(func(mounted *mount) bool { return mounted.inode == stat.Ino }, []int{int(event.Pid)})
		answer, _ := binary.Append(
			nil,
			binary.NativeEndian,
			unix.FanotifyResponse{Fd: event.Fd, Response: unix.FAN_ALLOW},
		)
		_, _ = unix.Write(m.watchers.opens, answer) // It fails if the opener has been killed.
		_ = unix.Close(int(event.Fd))
	}
}

// change calls update with the mount that matches, if there is one.
func (m *Mounts) change(matches func(*mount) bool, update func(*mount)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, mounted := range m.mounts {
		if matches(mounted) {
			update(mounted)
		}
	}
}

// uncache returns once the kernel will look the name of a directory up again.
func (m *Mounts) uncache(matches func(*mount) bool, openers []int) {
	var cached Dir
	m.change(matches, func(mounted *mount) {
		mounted.grace = graceLookups
		all := slices.Compact(append(mounted.openers, openers...))
		mounted.openers = all[max(0, len(all)-maxOpeners):]
		if mounted.isCached {
			cached = mounted.dir
		}
		mounted.isCached = false
	})
	if cached != nil {
		expire(cached)
	}
}
