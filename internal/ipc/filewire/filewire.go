// Package filewire has the limits of the wire between a guest and fsd, which carries files.capnp.
package filewire

const (
	// MaxData bounds one read or write.
	MaxData = 128 << 10

	// MaxMessage bounds every message.
	MaxMessage = MaxData + 16<<10

	// MaxShares bounds a VM's shares, whose roots are nodes 1 to MaxShares.
	MaxShares = 32
)
