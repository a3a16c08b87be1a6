//go:build linux

package jailer

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// The structs of linux/seccomp.h.
type (
	notification struct {
		id     uint64
		thread uint32
		_      uint32
		call   int32
		_      uint32 // The filter has already killed any other architecture's call.
		_      uint64
		args   [6]uint64
	}
	response struct {
		id    uint64
		_     int64
		errno int32
		flags uint32
	}
	addFD struct {
		id          uint64
		flags       uint32
		source      uint32
		target      uint32
		targetFlags uint32
	}
)

// intArg returns an argument whose type in C is int. The kernel ignores the register's upper half, and so must we.
func (n notification) intArg(index int) int { return int(int32(n.args[index])) }

// A listener is the descriptor on which a filter's notifications arrive.
type listener int

func (l listener) ioctl(request uintptr, arg unsafe.Pointer) error {
	for {
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(l), request, uintptr(arg))
		if errno == 0 {
			return nil
		}
		if errno != unix.EINTR {
			return errno
		}
	}
}

func (l listener) receive() (notification, error) {
	var n notification
	err := l.ioctl(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&n))
	return n, err
}

// pending reports whether the thread is still in the call, so that its id has not been reused.
func (l listener) pending(id uint64) bool {
	return l.ioctl(unix.SECCOMP_IOCTL_NOTIF_ID_VALID, unsafe.Pointer(&id)) == nil
}

func (l listener) respond(r response) error {
	return l.ioctl(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&r))
}

// replace puts our descriptor in the place of the caller's.
func (l listener) replace(id uint64, ours, theirs int) error {
	add := addFD{
		id:          id,
		flags:       unix.SECCOMP_ADDFD_FLAG_SETFD,
		source:      uint32(ours),
		target:      uint32(theirs),
		targetFlags: unix.O_CLOEXEC,
	}
	return l.ioctl(unix.SECCOMP_IOCTL_NOTIF_ADDFD, unsafe.Pointer(&add))
}
