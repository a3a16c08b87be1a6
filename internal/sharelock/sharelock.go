// Package sharelock names the locks by which VMs that share a directory know of each other. It has no input.
package sharelock

// The fsds of different VMs lock these bytes of a directory, as flags for each other. The offsets are arbitrary, and
// must not change, since VMs of two builds may run at once.
const (
	// RootByte says that the directory is the root of a writable share.
	RootByte = 0x71756f6c6c

	// BusyByte says that an fsd is changing something in it, or is about to.
	BusyByte = RootByte + 1
)
