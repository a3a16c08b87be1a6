//go:build linux

package fusedev

import "unsafe"

// view returns the struct of FUSE's at the start of a buffer, and the bytes after it. The buffer must be aligned.
func view[T any](buffer []byte) (*T, []byte) {
	var value *T
	rest := buffer[unsafe.Sizeof(*value):]
	return (*T)(unsafe.Pointer(unsafe.SliceData(buffer))), rest
}
