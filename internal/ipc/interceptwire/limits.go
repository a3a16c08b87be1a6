// Package interceptwire is the wire between netd and credd, which carries intercept.capnp and TLS bytes.
// Neither end trusts the other, so each bounds what the other can make it hold.
package interceptwire

const (
	// MaxMessage bounds an Origin and a Dialed.
	MaxMessage = 4 << 10

	// MaxStreams bounds the connections that each of netd and credd can make the other hold.
	MaxStreams = 512
)
