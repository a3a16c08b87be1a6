package jailer

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net/netip"

	"golang.org/x/sys/unix"
)

// The fields that follow the family in a struct sockaddr_in and a struct sockaddr_in6, in network byte order.
type (
	inet4Fields struct {
		Port uint16
		Addr [4]byte
		_    [8]byte
	}
	inet6Fields struct {
		Port uint16
		_    uint32 // the flow label
		Addr [16]byte
		_    uint32 // the scope
	}
)

// familySize is the size of the field with which every struct sockaddr starts.
const familySize = 2

// connect is the connect filter. It reads the caller's address once, decides on that copy, connects
// a socket of its own to that copy, and swaps the socket in. Nothing that the caller changes
// meanwhile, and no option that it set on its own socket, has any effect.
func (m *monitor) connect(n notification) unix.Errno {
	fd := n.intArg(0)
	length := n.intArg(2)
	if length < familySize || length > unix.SizeofSockaddrAny {
		return m.refuse("a malformed address")
	}
	sockaddr := make([]byte, length)
	local := []unix.Iovec{{Base: &sockaddr[0], Len: uint64(length)}}
	remote := []unix.RemoteIovec{{Base: uintptr(n.args[1]), Len: length}}
	count, err := unix.ProcessVMReadv(int(n.thread), local, remote, 0)
	if !m.listener.pending(n.id) {
		return unix.EINTR
	}
	if err != nil || count != length {
		return m.refuse("an address that cannot be read")
	}

	theirs, err := unix.PidfdGetfd(m.pidfd, fd, 0)
	if err != nil {
		return errnoOf(err)
	}
	defer unix.Close(theirs)
	socketType, err := unix.GetsockoptInt(theirs, unix.SOL_SOCKET, unix.SO_TYPE)
	if err != nil {
		return errnoOf(err)
	}

	family := binary.NativeEndian.Uint16(sockaddr)
	fields := sockaddr[familySize:]
	if family == unix.AF_UNIX {
		name, _, _ := bytes.Cut(fields, []byte{0})
		return m.connectWire(n.id, fd, theirs, string(name))
	}
	dst, ok := decodeInet(family, fields)
	if !ok {
		return m.refuse("an address of another family")
	}
	isTCP := socketType == unix.SOCK_STREAM
	isUDP := socketType == unix.SOCK_DGRAM
	permitted := (isTCP || isUDP) && m.handler.Permits(dst, isUDP)
	if !permitted {
		return m.refuse(dst.String())
	}
	if hasLocalPort(theirs) {
		// A jail cannot bind, so this socket is one of ours: a signal made the caller ask again.
		return unix.EALREADY
	}
	return m.connectIP(n.id, fd, socketType, dst)
}

// decodeInet reports false if the family is neither IPv4 nor IPv6, or if its fields are cut short.
func decodeInet(family uint16, fields []byte) (netip.AddrPort, bool) {
	switch family {
	case unix.AF_INET:
		var inet4 inet4Fields
		_, err := binary.Decode(fields, binary.BigEndian, &inet4)
		return netip.AddrPortFrom(netip.AddrFrom4(inet4.Addr), inet4.Port), err == nil
	case unix.AF_INET6:
		var inet6 inet6Fields
		_, err := binary.Decode(fields, binary.BigEndian, &inet6)
		return netip.AddrPortFrom(netip.AddrFrom16(inet6.Addr).Unmap(), inet6.Port), err == nil
	default:
		return netip.AddrPort{}, false
	}
}

// connectIP never waits for the peer: the caller's socket is non-blocking from now on.
func (m *monitor) connectIP(id uint64, fd, socketType int, dst netip.AddrPort) unix.Errno {
	family, sockaddr := sockaddrOf(dst)
	ours, err := unix.Socket(family, socketType|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return errnoOf(err)
	}
	defer unix.Close(ours)
	result := errnoOf(unix.Connect(ours, sockaddr))
	if result != 0 && result != unix.EINPROGRESS {
		return result
	}
	if err := m.listener.replace(id, ours, fd); err != nil {
		return errnoOf(err)
	}
	return result
}

func sockaddrOf(dst netip.AddrPort) (family int, sockaddr unix.Sockaddr) {
	if dst.Addr().Is4() {
		return unix.AF_INET, &unix.SockaddrInet4{Addr: dst.Addr().As4(), Port: int(dst.Port())}
	}
	return unix.AF_INET6, &unix.SockaddrInet6{Addr: dst.Addr().As16(), Port: int(dst.Port())}
}

// connectWire answers a connect to a Unix socket's name with one end of a socketpair. No such socket exists.
func (m *monitor) connectWire(id uint64, fd, theirs int, name string) unix.Errno {
	if _, err := unix.Getpeername(theirs); err == nil {
		return 0 // It is connected already: a signal made the caller ask again.
	}
	wire := m.handler.TakeWire(name)
	if wire == nil {
		return m.refuse("the local socket " + name)
	}
	defer wire.Close()
	return errnoOf(m.listener.replace(id, int(wire.Fd()), fd))
}

func (m *monitor) refuse(target string) unix.Errno {
	m.handler.Refused(target)
	return unix.EACCES
}

func hasLocalPort(socket int) bool {
	local, _ := unix.Getsockname(socket) // A socket whose address cannot be read has no port.
	switch local := local.(type) {
	case *unix.SockaddrInet4:
		return local.Port != 0
	case *unix.SockaddrInet6:
		return local.Port != 0
	default:
		return false
	}
}

// errnoOf returns zero for no error.
func errnoOf(err error) unix.Errno {
	if err == nil {
		return 0
	}
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return errno
	}
	return unix.EIO
}
