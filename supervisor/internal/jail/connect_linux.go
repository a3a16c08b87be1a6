package jail

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net/netip"

	"golang.org/x/sys/unix"
)

// connect is the connect filter. It reads the caller's address once, decides on that copy, connects
// a socket of its own to that copy, and swaps the socket in. Nothing that the caller changes
// meanwhile, and no option that it set on its own socket, has any effect.
func (w *watch) connect(n notification) unix.Errno {
	fd, length := int(int32(n.args[0])), int(int32(n.args[2]))
	if length < 2 || length > unix.SizeofSockaddrAny {
		return w.refuse("a malformed address")
	}
	raw := make([]byte, length)
	local := []unix.Iovec{{Base: &raw[0], Len: uint64(length)}}
	count, err := unix.ProcessVMReadv(int(n.thread), local, []unix.RemoteIovec{{Base: uintptr(n.args[1]), Len: length}}, 0)
	if !w.listener.pending(n.id) {
		return unix.EINTR
	}
	if err != nil || count != length {
		return w.refuse("an address that cannot be read")
	}
	theirs, err := unix.PidfdGetfd(w.pidfd, fd, 0)
	if err != nil {
		return errnoOf(err)
	}
	defer unix.Close(theirs)
	kind, err := unix.GetsockoptInt(theirs, unix.SOL_SOCKET, unix.SO_TYPE)
	if err != nil {
		return errnoOf(err)
	}

	family := binary.NativeEndian.Uint16(raw)
	var addr netip.Addr
	switch {
	case family == unix.AF_UNIX:
		name, _, _ := bytes.Cut(raw[2:], []byte{0})
		return w.connectWire(n.id, fd, theirs, string(name))
	case family == unix.AF_INET && length >= unix.SizeofSockaddrInet4:
		addr = netip.AddrFrom4([4]byte(raw[4:8]))
	case family == unix.AF_INET6 && length >= unix.SizeofSockaddrInet6:
		addr = netip.AddrFrom16([16]byte(raw[8:24])).Unmap()
	default:
		return w.refuse("an address of another family")
	}
	dst := netip.AddrPortFrom(addr, binary.BigEndian.Uint16(raw[2:]))
	if kind != unix.SOCK_STREAM && kind != unix.SOCK_DGRAM || !w.warden.Permits(dst, kind == unix.SOCK_DGRAM) {
		return w.refuse(dst.String())
	}
	if hasPort(theirs) {
		// A jail cannot bind, so this socket is one of ours: a signal made the caller ask again.
		return unix.EALREADY
	}
	return w.connectIP(n.id, fd, kind, dst)
}

// connectIP never waits for the peer: the caller's socket is non-blocking from now on.
func (w *watch) connectIP(id uint64, fd, kind int, dst netip.AddrPort) unix.Errno {
	family, to := unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Addr: dst.Addr().As16(), Port: int(dst.Port())})
	if dst.Addr().Is4() {
		family, to = unix.AF_INET, &unix.SockaddrInet4{Addr: dst.Addr().As4(), Port: int(dst.Port())}
	}
	ours, err := unix.Socket(family, kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return errnoOf(err)
	}
	defer unix.Close(ours)
	result := errnoOf(unix.Connect(ours, to))
	if result == 0 || result == unix.EINPROGRESS {
		if err := w.listener.replace(id, ours, fd); err != nil {
			return errnoOf(err)
		}
	}
	return result
}

func (w *watch) connectWire(id uint64, fd, theirs int, name string) unix.Errno {
	if _, err := unix.Getpeername(theirs); err == nil {
		return 0 // Already connected: a signal made the caller ask again.
	}
	wire := w.warden.Wire(name)
	if wire == nil {
		return w.refuse("the local socket " + name)
	}
	defer wire.Close()
	return errnoOf(w.listener.replace(id, int(wire.Fd()), fd))
}

func (w *watch) refuse(target string) unix.Errno {
	w.warden.Refused(target)
	return unix.EACCES
}

func hasPort(socket int) bool {
	switch local, _ := unix.Getsockname(socket); local := local.(type) {
	case *unix.SockaddrInet4:
		return local.Port != 0
	case *unix.SockaddrInet6:
		return local.Port != 0
	}
	return false
}

func errnoOf(err error) unix.Errno {
	if errno, ok := errors.AsType[unix.Errno](err); ok || err == nil {
		return errno
	}
	return unix.EIO
}
