package relay

import (
	"crypto/tls"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"quoll/netd/internal/claim"
)

// lastBytes is how long the guest has to take what came before a reset, since passing that on discards it.
const lastBytes = 250 * time.Millisecond

// A copier passes bytes on until they end.
type copier func(to io.Writer, from io.Reader) error

// splice copies both ways, passing on each half close, until both have ended or one has failed.
// A stream that was cut must not look complete, so both sides are then reset; but after a
// claim.Refusal, near is left for the caller to answer.
func splice(near, far io.ReadWriteCloser, outward copier) error {
	cut := func(err error) {
		reset(far)
		if _, refused := errors.AsType[*claim.Refusal](err); !refused {
			reset(near)
		} else if guest, ok := near.(guestConn); ok {
			_ = guest.SetWriteDeadline(time.Now()) // A guest that does not read must not hold its refusal up.
		}
	}
	sent, towardsFar := make(chan error, 1), &watched{Writer: far}
	var cutBy atomic.Pointer[error]
	var send func(copier)
	send = func(pass copier) {
		err := pass(towardsFar, near)
		if idle, ok := errors.AsType[resting](err); ok {
			idle.whenReadable(func() { send(copyAll) })
			return
		}
		// A server may answer and hang up before it has read everything. That answer must arrive.
		if halfClose(far, err) != nil && !towardsFar.failed {
			cutBy.Store(&err)
			cut(err)
		}
		sent <- err
	}
	go send(outward)
	err := halfClose(near, copyAll(near, wakeful(far)))
	if err == nil || cutBy.Load() != nil {
		err = <-sent
	}
	if first := cutBy.Load(); first != nil {
		return *first
	} else if err != nil {
		time.Sleep(lastBytes)
		cut(err)
	}
	return err
}

type watched struct {
	io.Writer
	failed bool
}

func (w *watched) Write(p []byte) (int, error) {
	n, err := w.Writer.Write(p)
	w.failed = err != nil
	return n, err
}

func halfClose(to io.Writer, err error) error {
	if half, ok := to.(interface{ CloseWrite() error }); ok && err == nil {
		_ = half.CloseWrite() // If that side has gone, the other direction finds out.
	}
	return err
}

// reset closes a connection so that its peer sees an error, and what is unsent stays so.
func reset(conn io.Closer) {
	switch conn := conn.(type) {
	case *tls.Conn:
		reset(conn.NetConn())
		return
	case guestConn:
		conn.endpoint.Abort()
	case interface{ SetLinger(int) error }:
		_ = conn.SetLinger(0)
	}
	_ = conn.Close()
}
