// Package vsock joins a guest's vsock connections to its wires, for a hypervisor that hands them to vmmd.
// Each wire takes one connection at a time, and any other is closed.
package vsock

import (
	"io"
	"net"
)

// An Accept returns the guest's next connection to one port.
type Accept func() (net.Conn, error)

// First returns the first connection, and closes every later one.
func First(accept Accept) (net.Conn, error) {
	conn, err := accept()
	go Join(accept, func() io.ReadWriteCloser { return nil })
	return conn, err
}

// Join relays each connection for which wire has one to give. It does not return: a failure is of one connection only.
func Join(accept Accept, wire func() io.ReadWriteCloser) {
	for {
		guest, err := accept()
		if err != nil {
			continue
		}
		host := wire()
		if host == nil {
			_ = guest.Close()
			continue
		}
		relay := func(to, from io.ReadWriteCloser) {
			_, _ = io.Copy(to, from) // However it ends, both sides are told.
			_, _ = to.Close(), from.Close()
		}
		go relay(guest, host)
		go relay(host, guest)
	}
}
