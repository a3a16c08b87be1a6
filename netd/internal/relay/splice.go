package relay

import (
	"crypto/tls"
	"errors"
	"io"
	"time"

	"quoll/netd/internal/claim"
)

// lastBytes is how long the guest has to take what came before a reset, since passing that on discards it.
const lastBytes = 250 * time.Millisecond

// A copier passes bytes on until they end.
type copier func(to io.Writer, from io.Reader) error

func copyAll(to io.Writer, from io.Reader) error {
	// The wrappers hide ReadFrom and WriteTo, which would reach for system calls that the jail lacks.
	_, err := io.Copy(struct{ io.Writer }{to}, struct{ io.Reader }{from})
	return err
}

// splice copies both ways, passing on each half close, until both have ended or one has failed.
// A stream that was cut must not look complete, so both sides are then reset; but after a
// claim.Refusal, near is left for the caller to answer.
func splice(near, far io.ReadWriteCloser, outward copier) error {
	sent, received := make(chan error, 1), make(chan error, 1)
	towardsFar := &watched{Writer: far}
	go func() { sent <- halfClose(far, outward(towardsFar, near)) }()
	go func() { received <- halfClose(near, copyAll(near, far)) }()
	var err error
	select {
	case err = <-received:
		if err == nil {
			err = <-sent
		} else {
			time.Sleep(lastBytes)
		}
	case err = <-sent:
		// A server may answer and hang up before it has read everything. That answer must arrive.
		if err == nil || towardsFar.failed {
			if err = errors.Join(err, <-received); err != nil {
				time.Sleep(lastBytes)
			}
		}
	}
	if err != nil {
		reset(far)
		if _, refused := errors.AsType[*claim.Refusal](err); !refused {
			reset(near)
		}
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
