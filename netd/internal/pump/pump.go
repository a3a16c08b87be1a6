// Package pump copies the bytes of netd's connections within one budget of memory. An idle connection holds no buffer
// and, once there are many, no goroutine. When memory runs short, the stalled ones are evicted.
//
// It decides nothing about where bytes may go. It distrusts both ends, either of which may stop reading at any time.
package pump

import (
	"errors"
	"io"
	"sync/atomic"
	"syscall"

	"gvisor.dev/gvisor/pkg/waiter"

	"quoll/internal/ipc/mux"
	"quoll/internal/membudget"
	"quoll/netd/internal/guestsock"
	"quoll/netd/internal/hostcheck"
)

// A Copier passes bytes on until they end.
type Copier func(to io.Writer, from io.Reader) error

// A Pump moves one direction of a connection. One goroutine at a time may use it.
type Pump struct {
	budget  *membudget.Budget
	evicted <-chan struct{}

	// parks says that the connection is one of many. Its copies then return a parked instead of waiting, since a
	// goroutine that has been through netstack keeps a stack of 8 KiB.
	parks bool

	// firstByte, or else readErr, is what woke a copy that was parked on a socket of the host's.
	firstByte    [1]byte
	hasFirstByte bool
	readErr      error

	// unsent is what netstack had no room for. hasSlot says that one of downloadSlots is ours for the next piece.
	unsent  []byte
	hasSlot bool

	// pending counts the bytes that have been read and not yet written. pendingSince is when there were last none,
	// or zero if there are none now.
	pending      int
	pendingSince atomic.Int64
}

// parked is the error of a copy that would have had to wait. It calls resume once, on another goroutine, when the copy
// can go on.
type parked func(resume func())

func (parked) Error() string { return "there is nothing to copy yet" }

func (p *Pump) noteRead(bytes int) {
	if bytes > 0 && p.pending == 0 {
		p.pendingSince.Store(now())
	}
	p.pending += bytes
	p.budget.Count(bytes)
}

func (p *Pump) noteWritten(bytes int) {
	p.pending = max(0, p.pending-bytes)
	if p.pending == 0 {
		p.pendingSince.Store(0)
	}
}

// Copy is a Copier for Pair.Splice. It holds no buffer while it waits for a side that can say when it has data.
func (p *Pump) Copy(to io.Writer, from io.Reader) error {
	guest, toGuest := to.(guestsock.Conn)
	socket, fromSocket := from.(syscall.Conn)
	if toGuest && fromSocket && p.parks {
		return p.download(guest, socket)
	}
	for {
		piece, err := p.nextPiece(from, takeBuffer)
		if len(piece) > 0 {
			_, err = to.Write(piece)
			p.noteWritten(len(piece))
		}
		returnBuffer(piece)
		if errors.Is(err, io.EOF) && len(piece) == 0 {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// Checked returns a Copier that puts what the guest sends through a check, and is Copy once the check is done.
func (p *Pump) Checked(check hostcheck.Check, guest guestsock.Conn) Copier {
	check.Await = func() {
		guest.Await(guestsock.Readable)
		p.budget.Wait(p.evicted)
	}
	return func(to io.Writer, from io.Reader) error {
		check.CopyRest = func() error { return p.Copy(to, from) }
		return check.Copy(countedWriter{p, to}, countedReader{p, from})
	}
}

// CopyDatagrams keeps their bounds, and calls copied after each. It returns the first error, such as a closed port.
func (p *Pump) CopyDatagrams(to io.Writer, from io.Reader, copied func()) error {
	_, fromSocket := from.(syscall.Conn)
	for {
		datagram, err := p.nextPiece(from, takeLargeBuffer)
		isEmpty := fromSocket && errors.Is(err, io.EOF)
		if isEmpty || err == nil && datagram != nil {
			_, err = to.Write(datagram)
			p.noteWritten(len(datagram))
			copied()
		}
		returnBuffer(datagram)
		if err != nil {
			return err
		}
	}
}

// nextPiece returns a buffer that must be given back. If both that and the error are nil, ask again.
func (p *Pump) nextPiece(from io.Reader, take func() []byte) ([]byte, error) {
	switch from := from.(type) {
	case syscall.Conn:
		p.budget.Wait(p.evicted)
		return p.readSocket(from, take)
	case guestsock.Conn:
		if p.parks && !from.Ready(guestsock.Readable) {
			return nil, parkOnGuest(from, guestsock.Readable)
		}
		from.Await(guestsock.Readable)
	case *mux.Stream:
		from.AwaitData()
	case guestsock.Datagrams:
		from.Await(guestsock.Readable)
	default: // This is TLS to a proxy. The buffer is held while that is silent.
		take = takeSmallBuffer
	}
	p.budget.Wait(p.evicted)
	buffer := take()
	n, err := from.Read(buffer)
	p.noteRead(n)
	return buffer[:n], err
}

func parkOnGuest(guest guestsock.Conn, until waiter.EventMask) parked {
	return func(resume func()) { guest.WhenReady(until, resume) }
}

// countedReader and countedWriter account for bytes that other code than the pump's own moves.
type countedReader struct {
	pump *Pump
	from io.Reader
}

func (c countedReader) Read(data []byte) (int, error) {
	n, err := c.from.Read(data)
	c.pump.noteRead(n)
	return n, err
}

type countedWriter struct {
	pump *Pump
	to   io.Writer
}

func (c countedWriter) Write(data []byte) (int, error) {
	n, err := c.to.Write(data)
	c.pump.noteWritten(n)
	return n, err
}
