package pump

import (
	"errors"
	"io"
	"syscall"
)

// readSocket is nextPiece for a socket of the host's. It takes a buffer only when the socket is readable.
func (p *Pump) readSocket(conn syscall.Conn, take func() []byte) (piece []byte, err error) {
	if p.readErr != nil {
		return nil, p.readErr
	}
	socket, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	waitErr := socket.Read(func(fd uintptr) (done bool) {
		if p.budget.Full() {
			err = nil
			return true // To wait here would hold up the socket's Close.
		}
		piece, err = p.fill(fd, take())
		return p.parks || !errors.Is(err, syscall.EAGAIN)
	})
	if waitErr != nil {
		err = waitErr
	} else if errors.Is(err, syscall.EAGAIN) {
		return nil, p.parkOnSocket(socket)
	}
	p.noteRead(len(piece))
	return piece, err
}

// fill gives the buffer back if there is nothing to put in it.
func (p *Pump) fill(fd uintptr, buffer []byte) ([]byte, error) {
	if !p.hasFirstByte {
		n, err := tryRead(fd, buffer)
		if err != nil {
			returnBuffer(buffer)
			return nil, err
		}
		return buffer[:n], nil
	}
	buffer[0] = p.firstByte[0]
	p.hasFirstByte = false
	n, err := tryRead(fd, buffer[1:])
	if !errors.Is(err, syscall.EAGAIN) {
		p.readErr = err // The kernel reports a reset only once.
	}
	return buffer[:1+n], nil
}

// parkOnSocket waits on a goroutine that needs only the least stack. It reads one byte, since the jail has no system
// call that would look without reading.
func (p *Pump) parkOnSocket(socket syscall.RawConn) parked {
	readFirstByte := func(fd uintptr) (done bool) {
		_, p.readErr = tryRead(fd, p.firstByte[:])
		p.hasFirstByte = p.readErr == nil
		return p.readErr != syscall.EAGAIN //nolint:errorlint // It is never wrapped, and errors.Is needs stack.
	}
	return func(resume func()) {
		go func() {
			if err := socket.Read(readFirstByte); err != nil {
				p.readErr = err
			}
			resume()
		}()
	}
}

// tryRead never blocks. It returns io.EOF for a read of nothing, which is also how an empty datagram comes.
func tryRead(fd uintptr, buffer []byte) (int, error) {
	for {
		n, err := syscall.Read(int(fd), buffer)
		switch {
		case n > 0:
			return n, nil
		case err == nil:
			return 0, io.EOF
		case err != syscall.EINTR:
			return 0, err
		}
	}
}
