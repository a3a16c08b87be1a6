// Package sharelock names the locks by which VMs that share a directory know of each other.
package sharelock

// The bytes of a folder that the fsds of different VMs lock, as flags for each other. Their place is arbitrary, and must not change.
const (
	// RootByte says that the folder is the root of a writable share.
	RootByte = 0x71756f6c6c

	// BusyByte says that an fsd is changing something in it, or is about to.
	BusyByte = RootByte + 1
)
