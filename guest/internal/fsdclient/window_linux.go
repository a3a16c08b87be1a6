package fsdclient

import (
	"sync"

	"golang.org/x/sys/unix"

	"quoll/guest/internal/port"
	"quoll/internal/ipc/agentwire"
	"quoll/internal/ipc/filewire"
)

const (
	// minBulk is the size from which the window is faster than the wire, which takes 4 KiB at a time.
	minBulk = 32<<10 + 1

	// sectorSize is the unit of direct I/O.
	sectorSize = 512
)

// A Window is the disk through which bulk data passes. It is opened when it is first needed.
type Window struct {
	open func() (int, error)
	free chan uint8
}

func newWindow() *Window {
	w := &Window{open: sync.OnceValues(openWindow), free: make(chan uint8, filewire.WindowSlots)}
	for i := range filewire.WindowSlots {
		w.free <- uint8(i + 1)
	}
	return w
}

func openWindow() (int, error) {
	device, err := port.Disk(agentwire.WindowSerial)
	if err != nil {
		return 0, err
	}
	return unix.Open(device, unix.O_RDWR|unix.O_DIRECT|unix.O_CLOEXEC, 0)
}

// MaxData returns the most that one read or write can carry. A nil Window has none.
func (w *Window) MaxData() int {
	if w == nil {
		return filewire.MaxData
	}
	return filewire.SlotSize
}

// A Slot is a part of the window that one request has to itself. The zero Slot stands for the wire.
type Slot struct {
	Number uint8
	window *Window
	fd     int
}

// Take waits for a slot for the bytes of a buffer, unless they should or must go on the wire.
func (w *Window) Take(buffer []byte) Slot {
	if w == nil || len(buffer) < minBulk || cap(buffer) < wholeSectors(len(buffer)) {
		return Slot{}
	}
	fd, err := w.open()
	if err != nil {
		return Slot{}
	}
	return Slot{Number: <-w.free, window: w, fd: fd}
}

// Release gives the slot back.
func (s Slot) Release() {
	if s.Number != 0 {
		s.window.free <- s.Number
	}
}

func wholeSectors(size int) int { return (size + sectorSize - 1) / sectorSize * sectorSize }

// Write reports whether the slot has the data. It has not if the buffer is not aligned, or the host's disk is full.
func (s Slot) Write(data []byte) bool { return s.transfer(unix.Pwrite, data) }

// Read reports whether it has filled a buffer from the slot.
func (s Slot) Read(buffer []byte) bool { return s.transfer(unix.Pread, buffer) }

func (s Slot) transfer(call func(int, []byte, int64) (int, error), data []byte) bool {
	if s.Number == 0 {
		return false
	}
	whole := data[:wholeSectors(len(data))]
	size, err := call(s.fd, whole, int64(s.Number-1)*filewire.SlotSize)
	return err == nil && size == len(whole)
}
