package diskspace

import "golang.org/x/sys/unix"

// Usage is the state of a file system that holds the disks of VMs.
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

// PauseBelow is the free space at which writes to disks are stopped. It is above the reserve, since
// free space is polled, and some writes are under way by then.
func (u Usage) PauseBelow() int64 { return u.Reserve + u.Reserve/4 }

// ResumeAt is the free space that a VM needs to start, or to go on after a pause.
func (u Usage) ResumeAt() int64 { return u.Reserve + u.Reserve/2 }

// ShutdownFloor is the free space down to which a guest that shuts down may flush what it has written.
func (u Usage) ShutdownFloor() int64 { return u.Reserve / 2 }
