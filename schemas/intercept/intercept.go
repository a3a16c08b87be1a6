// Package intercept has the messages of intercept.capnp, which explains them.
package intercept

const (
	// MaxMessage bounds an Origin and a Dialed.
	MaxMessage = 4 << 10

	// MaxStreams bounds the connections that each of netd and credd can make the other hold.
	MaxStreams = 512
)
