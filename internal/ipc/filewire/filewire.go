// Package filewire has the limits of the wire between a guest and fsd, which carries files.capnp.
package filewire

const (
	// MaxData bounds the data in one message.
	MaxData = 128 << 10

	// MaxMessage bounds every message.
	MaxMessage = MaxData + 16<<10

	// WindowSlots is how many reads and writes can go through the window at once.
	WindowSlots = 4

	// SlotSize bounds each of those.
	SlotSize = 1 << 20

	// MaxLookups bounds the names in one request.
	MaxLookups = 128

	// MaxShares bounds a VM's shares, whose roots are nodes 1 to MaxShares.
	MaxShares = 32
)
