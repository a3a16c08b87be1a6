package boot

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"quoll/internal/ipc/filewire"
)

// WindowPath is the name under which /proc shows a VM's window.
const WindowPath = "/memfd:quoll-window"

// newWindow makes the file through which the bulk data of shares passes. Neither holder can change its size.
func newWindow() (*os.File, error) {
	fd, err := unix.MemfdCreate("quoll-window", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, err
	}
	window := os.NewFile(uintptr(fd), WindowPath)
	sizeErr := window.Truncate(filewire.WindowSlots * filewire.SlotSize)
	_, sealErr := unix.FcntlInt(window.Fd(), unix.F_ADD_SEALS, unix.F_SEAL_GROW|unix.F_SEAL_SHRINK|unix.F_SEAL_SEAL)
	return window, errors.Join(sizeErr, sealErr)
}
