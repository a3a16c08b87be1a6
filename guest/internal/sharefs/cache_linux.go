package sharefs

import (
	"golang.org/x/sys/unix"
)

// The kernel ignores the attributes in a reply if they changed in another way while it waited, as by a notice or a
// replay. It then goes on with the size that it had, so a read ends early and a seek to the end lands in the middle.
// An open or a lock therefore sees to it that the kernel has taken the host's size.

// maxSizeTries bounds that, since the guest's own programs may be changing the file too.
const maxSizeTries = 10

// noteSize is told the size in each reply.
func (n *node) noteSize(size uint64) {
	if last := n.toldSize.Swap(size + 1); last != 0 && last != size+1 {
		n.sizeInDoubt.Store(true)
	}
}

// settleSize follows the dropping of the file's attributes. Its caller holds revalidating, which keeps notices and replays away.
func (n *node) settleSize() {
	fd, err := n.openByBackDoor(unix.O_PATH)
	if err != nil {
		return // It has lost its name, so nobody else can open it.
	}
	defer unix.Close(fd)
	for range maxSizeTries {
		// The first call has the kernel ask, and the second shows what it has kept.
		var stat unix.Statx_t
		if unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_SIZE, &stat) != nil ||
			unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_SIZE, &stat) != nil {
			break
		}
		n.sizeInDoubt.Store(false)
		if n.toldSize.Load() == stat.Size+1 {
			return
		}
		_ = n.NotifyContent(-1, 0) // The kernel has it open.
	}
	n.sizeInDoubt.Store(true)
}

// outdate drops what the kernel has cached from an offset on, or with -1 only the attributes.
func (n *node) outdate(offset int64) {
	n.revalidating.Lock()
	defer n.revalidating.Unlock()
	_ = n.NotifyContent(offset, 0) // It fails only if the kernel has nothing to drop.
}
