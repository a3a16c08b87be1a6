// Package guestnet describes the network that every guest has, and the relay to its published ports.
// The relay's far end is the guest, so whatever is read from it is bounded.
package guestnet

import (
	"encoding/binary"
	"io"
)

// The guest's network is fixed, so it needs no DHCP. Every VM has the same one, to itself.
// It lies in 198.18.0.0/15, which is reserved for benchmarks and so hides no real network.
const (
	GuestMAC     = "02:71:6c:00:00:02"
	GuestAddress = "198.19.255.2"

	// The gateway is netd, and is the resolver too.
	GatewayMAC     = "02:71:6c:00:00:01"
	GatewayAddress = "198.19.255.1"

	PrefixLength = 30

	// IPv6 is only for origins that are given by address. There is no neighbour discovery.
	GuestAddress6   = "fd71:756f:6c6c::2"
	GatewayAddress6 = "fd71:756f:6c6c::1"
	PrefixLength6   = 126

	// MTU is all that a guest can receive: for larger frames the NIC would need more than its two features.
	MTU = 1500

	// SendMTU is what a guest may send, for which the NIC needs no feature. With its headers, such a frame fits in
	// 32 KiB of the guest's memory.
	SendMTU = 32000
)

// RelayPort is where the agent takes netd's connections for published ports, since only a process
// in the guest can reach a server on its loopback. Each starts with a RelayHeader.
const RelayPort = 1

// A RelayHeader names the guest's port, in network byte order. TCP's bytes follow as they are, and
// UDP's datagrams as WriteDatagram writes them.
type RelayHeader struct {
	Port uint16
	UDP  bool
}

// MaxDatagram is more than UDP can carry.
const MaxDatagram = 1<<16 - 1

// WriteDatagram puts a datagram on a stream, after its length.
func WriteDatagram(w io.Writer, datagram []byte) error {
	length := binary.BigEndian.AppendUint16(nil, uint16(len(datagram)))
	_, err := w.Write(append(length, datagram...))
	return err
}

// ReadDatagram returns what WriteDatagram wrote.
func ReadDatagram(r io.Reader) ([]byte, error) {
	var size uint16
	if err := binary.Read(r, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	datagram := make([]byte, size)
	_, err := io.ReadFull(r, datagram)
	return datagram, err
}
