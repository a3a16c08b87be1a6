//go:build linux

package tree

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// SetTimes sets an open file's atime and mtime. It is futimens, which x/sys can only imitate by a path.
func SetTimes(fd int, times [2]unix.Timespec) error {
	_, _, errno := unix.Syscall6(unix.SYS_UTIMENSAT, uintptr(fd), 0, uintptr(unsafe.Pointer(&times)), 0, 0, 0)
	if errno != 0 {
		return errno
	}
	return nil
}
