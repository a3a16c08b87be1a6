package pump

import (
	"errors"
	"io"
	"syscall"

	"quoll/netd/internal/guestsock"
)

// maxDownloadsInStack bounds the parking connections whose downloads are inside netstack at once, where they wait for
// the NIC.
const maxDownloadsInStack = 16

var downloadSlots = make(chan struct{}, maxDownloadsInStack)

// download is Copy from a socket of the host's to the guest, for a pump that parks. What the guest is not taking stays
// with its sender, and nothing waits with a buffer or a large stack.
func (p *Pump) download(guest guestsock.Conn, far syscall.Conn) error {
	for {
		p.budget.Wait(p.evicted)
		if !p.hasSlot {
			select {
			case downloadSlots <- struct{}{}:
			case <-p.evicted:
				return ErrEvicted
			default:
				return parked(p.awaitSlot)
			}
		}
		p.hasSlot = false
		err := p.downloadPiece(guest, far)
		<-downloadSlots
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

func (p *Pump) awaitSlot(resume func()) {
	go func() {
		select {
		case downloadSlots <- struct{}{}:
			p.hasSlot = true
		case <-p.evicted:
		}
		resume()
	}()
}

func (p *Pump) downloadPiece(guest guestsock.Conn, far syscall.Conn) error {
	if !guest.Ready(guestsock.Writable) {
		p.pendingSince.CompareAndSwap(0, now()) // The guest is not reading, so this counts as stalled.
		return parkOnGuest(guest, guestsock.Writable)
	}
	piece := p.unsent
	if piece == nil {
		p.pendingSince.Store(0)
		buffer, err := p.readSocket(far, takeSmallBuffer)
		if buffer == nil {
			return err
		}
		defer returnBuffer(buffer)
		piece = buffer
	}
	n, err := guest.TryWrite(piece)
	if err != nil {
		return err
	}
	p.noteWritten(n)
	p.unsent = append([]byte(nil), piece[n:]...) // This is nil if all was written.
	return nil
}
