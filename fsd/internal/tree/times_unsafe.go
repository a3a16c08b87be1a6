//go:build linux

package tree

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// SetTimes is futimens, which x/sys can only imitate by a path.
func SetTimes(fd int, times [2]unix.Timespec) error {
	if _, _, errno := unix.Syscall6(unix.SYS_UTIMENSAT, uintptr(fd), 0, uintptr(unsafe.Pointer(&times)), 0, 0, 0); errno != 0 {
		return errno
	}
	return nil
}
