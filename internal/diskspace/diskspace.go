// Package diskspace says how much of a host's file system guests may still fill. The rest is a reserve, which
// keeps the user's own programs and Quoll's records working. It trusts the host's kernel, and reads nothing else.
package diskspace

import "golang.org/x/sys/unix"

// The reserve is a twentieth of the file system, and at most 1 GiB.
const (
	reserveDivisor = 20
	maxReserve     = 1 << 30
)

// Reserve returns the bytes that are kept free on a file system of that size.
func Reserve(size int64) int64 { return min(size/reserveDivisor, maxReserve) }

// Usage is the state of a file system, in bytes. Free includes what is left of the Reserve.
type Usage struct {
	Free, Reserve int64
}

// Measure returns the usage of the file system of an open file.
func Measure(fd int) (Usage, error) {
	var stat unix.Statfs_t
	if err := unix.Fstatfs(fd, &stat); err != nil {
		return Usage{}, err
	}
	blockSize := uint64(stat.Bsize)
	return Usage{Free: int64(stat.Bavail * blockSize), Reserve: Reserve(int64(stat.Blocks * blockSize))}, nil
}

// Available returns the free bytes above the reserve, on the file system of an open file. It is negative once the
// reserve is in use.
func Available(fd int) (int64, error) {
	usage, err := Measure(fd)
	return usage.Free - usage.Reserve, err
}

// PauseBelow is the free space at which writes to disks are stopped. It is above the reserve, since
// free space is polled, and some writes are under way by then.
func (u Usage) PauseBelow() int64 { return u.Reserve + u.Reserve/4 }

// ResumeAt is the free space that a VM needs to start, or to go on after a pause.
func (u Usage) ResumeAt() int64 { return u.Reserve + u.Reserve/2 }

// ShutdownFloor is the free space down to which a guest that shuts down may flush what it has written.
func (u Usage) ShutdownFloor() int64 { return u.Reserve / 2 }
