// Package vsock joins a guest's vsock connections to its wires, for a hypervisor that hands them to vmmd.
// It does not trust the guest: each wire takes one connection at a time, and any other is closed.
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

// Join relays each connection to the wire that wire returns, or closes it if that is nil. It never returns, because a
// failure concerns only one connection.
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
		go relay(guest, host)
		go relay(host, guest)
	}
}

// relay closes both sides when the copy ends, however it does.
func relay(to, from io.ReadWriteCloser) {
	defer from.Close()
	defer to.Close()
	_, _ = io.Copy(to, from)
}
