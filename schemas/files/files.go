// Package files has the messages of files.capnp, which explains them.
package files

const (
	// MaxData bounds one read or write.
	MaxData = 128 << 10

	// MaxMessage bounds every message.
	MaxMessage = MaxData + 16<<10

	// MaxShares bounds a VM's shares, whose roots are nodes 1 to MaxShares.
	MaxShares = 32
)
