// Package controlwire has what both ends of the control socket must agree on beside the messages of control.capnp.
package controlwire

// MaxMessage bounds a Greeting, and the Published that may answer one.
const MaxMessage = 1 << 10
