// Package controlwire has what both ends of the control socket must agree on beside the messages of control.capnp.
package controlwire

// MaxGreeting bounds the first message on the control socket.
const MaxGreeting = 64
