package fusemount

import (
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// The kernel ignores the attributes in a reply if they changed in another way while it waited, as by a notice or a
// replay. It then goes on with the size that it had, so a read ends early and a seek to the end lands in the middle.
// An open or a lock therefore makes sure that the kernel has taken the host's size.

// maxSizeTries bounds that, since the guest's own programs may be changing the file too.
const maxSizeTries = 10

// A Size is what the kernel has been told of one file's size.
type Size struct {
	// reportedPlusOne is from the last reply, or zero if there has been none.
	reportedPlusOne atomic.Uint64
	inDoubt         atomic.Bool
}

// Note must be given the size in each reply.
func (s *Size) Note(size uint64) {
	last := s.reportedPlusOne.Swap(size + 1)
	if last != 0 && last != size+1 {
		s.inDoubt.Store(true)
	}
}

// IsInDoubt reports whether the kernel may have another size.
func (s *Size) IsInDoubt() bool { return s.inDoubt.Load() }

// Sync has the kernel take the size of an open file whose attributes have been dropped. drop drops them again.
func (s *Size) Sync(fd int, drop func()) {
	for range maxSizeTries {
		size, err := sizeInKernel(fd)
		if err != nil {
			break
		}
		s.inDoubt.Store(false)
		if s.reportedPlusOne.Load() == size+1 {
			return
		}
		drop()
	}
	s.inDoubt.Store(true)
}

// sizeInKernel has the kernel ask for a file's size, and returns the size that it has then kept.
func sizeInKernel(fd int) (uint64, error) {
	var stat unix.Statx_t
	if err := unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_SIZE, &stat); err != nil {
		return 0, err
	}
	err := unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_SIZE, &stat)
	return stat.Size, err
}
