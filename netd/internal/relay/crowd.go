package relay

import (
	"bytes"
	"errors"
	"io"
	"syscall"

	"gvisor.dev/gvisor/pkg/tcpip"
)

// maxTurns bounds the downloads of a crowd that are inside netstack at once, where they wait for the wire.
const maxTurns = 16

var turns = make(chan struct{}, maxTurns)

// download is copyAll for a socket that is one of many. What the guest is not taking stays with
// its sender, and nothing waits with a buffer or a large stack.
func (p *pump) download(guest guestConn, far syscall.Conn) error {
	for {
		p.budget.Wait(p.evicted)
		if !p.hasTurn {
			select {
			case turns <- struct{}{}:
			case <-p.evicted:
				return errShed
			default:
				return resting(p.awaitTurn)
			}
		}
		p.hasTurn = false
		err := p.downloadPiece(guest, far)
		<-turns
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func (p *pump) awaitTurn(resume func()) {
	go func() {
		select {
		case turns <- struct{}{}:
			p.hasTurn = true
		case <-p.evicted:
		}
		resume()
	}()
}

func (p *pump) downloadPiece(guest guestConn, far syscall.Conn) error {
	if !guest.ready(writable) {
		p.since.CompareAndSwap(0, now())
		return guest.restUntil(writable)
	}
	piece := p.unsent
	if piece == nil {
		p.since.Store(0)
		buffer, err := p.readSocket(far, takeSmallBuffer)
		if buffer == nil {
			return err
		}
		defer returnBuffer(buffer)
		piece = buffer
	}
	n, failure := guest.endpoint.Write(bytes.NewReader(piece), tcpip.WriteOptions{})
	if _, full := failure.(*tcpip.ErrWouldBlock); failure != nil && !full {
		return errors.New(failure.String())
	}
	p.gave(int(n))
	p.unsent = append([]byte(nil), piece[n:]...)
	return nil
}
