// Package settings has the messages of settings.capnp, which explains their fields, as plain structs.
package settings

import (
	"capnproto.org/go/capnp/v3/schemas"

	"quoll/schemas/link"
)

func init() { RegisterSchema(schemas.DefaultRegistry) }

// A codec for each daemon.
var (
	VmmdCodec  = link.NewCodec[Vmmd](VmmdMsg_TypeID, NewRootVmmdMsg)
	NetdCodec  = link.NewCodec[Netd](NetdMsg_TypeID, NewRootNetdMsg)
	FsdCodec   = link.NewCodec[Fsd](FsdMsg_TypeID, NewRootFsdMsg)
	CreddCodec = link.NewCodec[Credd](CreddMsg_TypeID, NewRootCreddMsg)
)

// Vmmd describes the machine.
type Vmmd struct {
	Hypervisor   string
	Accel        string
	CPUs         uint16 `capnp:"cpus"`
	MemoryMiB    uint32 `capnp:"memoryMib"`
	Descriptors  []Descriptor
	Setup        []byte
	Command      []byte
	TimeoutNanos int64
}

// Descriptor is where the hypervisor finds a file or a wire.
type Descriptor struct {
	Name   string
	Number int32
}

// Netd says what the guest may reach.
type Netd struct {
	Grants    []string
	Pins      []string
	Intercept []string
}

// Fsd lists the shares.
type Fsd struct {
	Writable []bool
}

// Credd holds the keys.
type Credd struct {
	CACertificate []byte `capnp:"caCertificate"`
	CAKey         []byte `capnp:"caKey"`
	Roots         []byte
	Secrets       []Secret
}

// Secret is one key, and where it may go.
type Secret struct {
	Name        string
	Placeholder string
	Value       string
	Origins     []string
}
