//go:build darwin

package link

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// PathOf returns the real path of an open file, for those parts of macOS that take no descriptor.
func PathOf(fd int) (string, error) {
	path := new([unix.PathMax]byte)
	var pinner runtime.Pinner // The call takes its address as a number.
	pinner.Pin(path)
	defer pinner.Unpin()
	_, err := unix.FcntlInt(uintptr(fd), unix.F_GETPATH, int(uintptr(unsafe.Pointer(path))))
	return unix.ByteSliceToString(path[:]), err
}
