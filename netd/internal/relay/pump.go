package relay

import (
	"cmp"
	"errors"
	"io"
	"sync/atomic"
	"syscall"

	"quoll/internal/ipc/mux"
	"quoll/internal/membudget"
)

// A pump moves one direction of a connection, within netd's budget. One goroutine at a time may use it.
type pump struct {
	budget  *membudget.Budget
	evicted <-chan struct{}

	// rests says that the connection is one of many. Its copies then return a resting instead of
	// waiting, since a goroutine that has been through netstack keeps a stack of 8 KiB.
	rests bool
	// first is the byte, and failure the error, that ended a rest on a socket.
	first    [1]byte
	hasFirst bool
	failure  error
	// unsent is what netstack had no room for, and hasTurn says that one of turns has been taken for the next piece.
	unsent  []byte
	hasTurn bool

	// waiting counts the bytes that have been read and not yet written. since is when there were last none, or zero.
	waiting int
	since   atomic.Int64
}

// resting is the error of a copy that would have had to wait. It calls resume once, on another goroutine, when the copy can go on.
type resting func(resume func())

func (resting) Error() string { return "there is nothing to copy yet" }

func (p *pump) took(bytes int) {
	if bytes > 0 && p.waiting == 0 {
		p.since.Store(now())
	}
	p.waiting += bytes
	p.budget.Count(bytes)
}

func (p *pump) gave(bytes int) {
	p.waiting = max(0, p.waiting-bytes)
	if p.waiting == 0 {
		p.since.Store(0)
	}
}

// A counted is a stream that is read or written by other code than the pump's own.
type counted struct {
	pump   *pump
	reader io.Reader
	writer io.Writer
}

func (c counted) Read(data []byte) (int, error) {
	n, err := c.reader.Read(data)
	c.pump.took(n)
	return n, err
}

func (c counted) Write(data []byte) (int, error) {
	n, err := c.writer.Write(data)
	c.pump.gave(n)
	return n, err
}

// copyAll holds no buffer while it waits for a side that can say when it has data.
func (p *pump) copyAll(to io.Writer, from io.Reader) error {
	guest, toGuest := to.(guestConn)
	if socket, isSocket := from.(syscall.Conn); toGuest && isSocket && p.rests {
		return p.download(guest, socket)
	}
	for {
		piece, err := p.nextPiece(from, takeBuffer)
		if len(piece) > 0 {
			_, err = to.Write(piece)
			p.gave(len(piece))
		}
		returnBuffer(piece)
		if errors.Is(err, io.EOF) && len(piece) == 0 {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// nextPiece returns a buffer that must be given back. If that and the error are nil, ask again.
func (p *pump) nextPiece(from io.Reader, take func() []byte) ([]byte, error) {
	switch from := from.(type) {
	case syscall.Conn:
		p.budget.Wait(p.evicted)
		return p.readSocket(from, take)
	case guestConn:
		if p.rests && !from.ready(readable) {
			return nil, from.restUntil(readable)
		}
		from.await(readable)
	case *mux.Stream:
		from.AwaitData()
	case guestDatagrams:
		from.await(readable)
	default: // TLS to a proxy. The buffer is held while that is silent.
		take = takeSmallBuffer
	}
	p.budget.Wait(p.evicted)
	buffer := take()
	n, err := from.Read(buffer)
	p.took(n)
	return buffer[:n], err
}

func (p *pump) readSocket(conn syscall.Conn, take func() []byte) (piece []byte, err error) {
	socket, err := conn.SyscallConn()
	if err != nil || p.failure != nil {
		return nil, cmp.Or(p.failure, err)
	}
	waitErr := socket.Read(func(fd uintptr) bool {
		if p.budget.Full() {
			err = nil
			return true // To wait here would hold up the socket's Close.
		}
		piece, err = p.fill(fd, take())
		return p.rests || !errors.Is(err, syscall.EAGAIN)
	})
	if waitErr == nil && errors.Is(err, syscall.EAGAIN) {
		return nil, p.restOn(socket)
	}
	p.took(len(piece))
	return piece, cmp.Or(waitErr, err)
}

// fill gives the buffer back if there is nothing to put in it.
func (p *pump) fill(fd uintptr, buffer []byte) ([]byte, error) {
	if !p.hasFirst {
		n, err := readNow(fd, buffer)
		if err != nil {
			returnBuffer(buffer)
			return nil, err
		}
		return buffer[:n], nil
	}
	buffer[0], p.hasFirst = p.first[0], false
	n, err := readNow(fd, buffer[1:])
	if !errors.Is(err, syscall.EAGAIN) {
		p.failure = err // The kernel reports a reset only once.
	}
	return buffer[:1+n], nil
}

// restOn waits on a goroutine that needs only the least stack. The jail has no call that would look without reading.
func (p *pump) restOn(socket syscall.RawConn) resting {
	try := func(fd uintptr) bool {
		_, p.failure = readNow(fd, p.first[:])
		p.hasFirst = p.failure == nil
		return p.failure != syscall.EAGAIN //nolint:errorlint // It is never wrapped, and errors.Is needs stack.
	}
	return func(resume func()) {
		go func() {
			if err := socket.Read(try); err != nil {
				p.failure = err
			}
			resume()
		}()
	}
}

// readNow returns io.EOF for a read of nothing, which is also how an empty datagram comes.
func readNow(fd uintptr, buffer []byte) (int, error) {
	for {
		switch n, err := syscall.Read(int(fd), buffer); {
		case n > 0:
			return n, nil
		case err == nil:
			return 0, io.EOF
		case err != syscall.EINTR:
			return 0, err
		}
	}
}
