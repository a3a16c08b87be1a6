// Package diskspace says how much of a host's file system guests may still fill. The rest is a reserve, which
// keeps the user's own programs and Quoll's records working.
package diskspace

import "golang.org/x/sys/unix"

// The reserve is a twentieth of the file system, and at most 1 GiB.
const (
	reserveDivisor = 20
	maxReserve     = 1 << 30
)

// Reserve returns the bytes that are kept free on a file system of that size.
func Reserve(size int64) int64 { return min(size/reserveDivisor, maxReserve) }

// Available returns the free bytes above the reserve, on the file system of an open file. It is negative once the reserve is in use.
func Available(fd int) (int64, error) {
	var stat unix.Statfs_t
	if err := unix.Fstatfs(fd, &stat); err != nil {
		return 0, err
	}
	blockSize := uint64(stat.Bsize)
	return int64(stat.Bavail*blockSize) - Reserve(int64(stat.Blocks*blockSize)), nil
}
