// Package hypervisor is what vmmd needs of whatever runs the guest.
package hypervisor

import "io"

// A Hypervisor runs one guest, once. It may be a sibling process or a library in this one.
//
// It must give the guest a NIC with no features but MAC and VERSION_1, and a CPU that cannot run
// guests of its own. The guest must end when vmmd does, so there is no method to stop it by force.
type Hypervisor interface {
	// Boot starts the guest and returns the wire to its agent, which may not be listening yet.
	Boot() (io.ReadWriteCloser, error)

	// Wait returns when the guest has ended. It may be called only after a Boot that worked.
	Wait() End
}

// An End is the hypervisor's account of how a guest ended. It only ever goes into a message.
type End int

// The ways a guest can end.
const (
	Vanished End = iota
	PoweredOff
	Reset
)

// Spawn has the supervisor run the hypervisor's program, in its jail, with these arguments.
type Spawn func(args []string) error
