// Package broker has the messages with which a supervisor that has no connect filter, as on macOS,
// makes connections for its children. They ride on links that the children have anyway.
package broker

import (
	"encoding/binary"
	"net/netip"
)

const (
	// DialLabel starts a Dial or its Answer on netd's "ports" link. No published socket has that number.
	DialLabel = 255
	// WireLabel from vmmd, on its "clients" link, asks for the hypervisor's end of the file wire.
	// The same byte answers, with that end if it is still to be had.
	WireLabel = 1
)

// A Dial asks for a connected socket.
type Dial struct {
	Label byte
	// ID is random, since a netd may be answered what its predecessor asked.
	ID      uint64
	Address [16]byte
	Port    uint16
	UDP     bool
}

// To returns the destination.
func (d Dial) To() netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom16(d.Address).Unmap(), d.Port)
}

// An Answer has the socket attached, unless it has an error.
type Answer struct {
	Label byte
	ID    uint64
	Errno uint16
}

// Encode lays a message out.
func Encode[T Dial | Answer](message T) []byte {
	data, _ := binary.Append(nil, binary.BigEndian, message) // Its size is fixed.
	return data
}

// Decode reports whether data is one such message.
func Decode[T Dial | Answer](data []byte) (message T, ok bool) {
	n, err := binary.Decode(data, binary.BigEndian, &message)
	return message, err == nil && n == len(data) && data[0] == DialLabel
}
