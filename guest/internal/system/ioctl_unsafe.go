//go:build linux

package system

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ioctl passes a pointer to the words.
func ioctl(file *os.File, request uintptr, words ...uint64) error {
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, file.Fd(), request, uintptr(unsafe.Pointer(&words[0])))
	if errno != 0 {
		return errno
	}
	return nil
}
