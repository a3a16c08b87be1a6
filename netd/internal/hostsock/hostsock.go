// Package hostsock has netd's sockets on the host: those that it connects under the supervisor's filter, and those
// that the supervisor hands it. It decides nothing, and trusts the supervisor.
package hostsock

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
)

// A DialFunc connects to exactly that address. The network is "tcp" or "udp".
type DialFunc func(ctx context.Context, network string, to netip.AddrPort) (net.Conn, error)

// Dial is the DialFunc for a host whose supervisor filters connect.
func Dial(ctx context.Context, network string, to netip.AddrPort) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, network, to.String()) // Not DialTCP, which binds first.
}

// Reset closes a connection so that its peer sees an error, and what is unsent stays so. It reports no error, since
// the connection may have ended already.
func Reset(conn io.Closer) {
	switch conn := conn.(type) {
	case *tls.Conn:
		Reset(conn.NetConn())
		return
	case interface{ SetLinger(int) error }:
		_ = conn.SetLinger(0)
	}
	_ = conn.Close()
}

// A Conn is a connection that the supervisor made. net.FileConn would need system calls that the jail lacks.
type Conn struct{ *os.File }

// CloseWrite tells the peer that no more will be sent.
func (c Conn) CloseWrite() error {
	return c.control(func(fd int) error { return syscall.Shutdown(fd, syscall.SHUT_WR) })
}

// SetLinger says how long Close waits for unsent bytes. With zero it resets the connection.
func (c Conn) SetLinger(seconds int) error {
	linger := &syscall.Linger{Onoff: 1, Linger: int32(seconds)}
	return c.control(func(fd int) error {
		return syscall.SetsockoptLinger(fd, syscall.SOL_SOCKET, syscall.SO_LINGER, linger)
	})
}

func (c Conn) control(call func(fd int) error) error {
	raw, err := c.SyscallConn()
	if err != nil {
		return err
	}
	var callErr error
	if err := raw.Control(func(fd uintptr) { callErr = call(int(fd)) }); err != nil {
		return err
	}
	return callErr
}
