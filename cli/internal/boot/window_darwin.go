package boot

import (
	"errors"
	"os"

	"quoll/internal/ipc/filewire"
)

// WindowPath is empty, since this host has no /proc to show a VM's window in.
const WindowPath = ""

// newWindow makes the file through which the bulk data of shares passes.
func newWindow() (*os.File, error) {
	window, err := os.CreateTemp("", "quoll-window-")
	if err != nil {
		return nil, err
	}
	return window, errors.Join(os.Remove(window.Name()), window.Truncate(filewire.WindowSlots*filewire.SlotSize))
}
