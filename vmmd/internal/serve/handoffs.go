package serve

import (
	"io"
	"time"

	"quoll/internal/ipc/link"
	"quoll/internal/ipc/rights"
	"quoll/schemas/handoff"
)

const (
	// maxWaitingClients may come while the guest boots, without holding up the file wire behind them.
	maxWaitingClients = 64

	// filesWireTimeout bounds the wait for the file wire. A datagram link does not tell that the supervisor has gone.
	filesWireTimeout = 30 * time.Second
)

// handoffs has the sockets that the supervisor passes in on the "clients" link. Its channels close when that link does.
type handoffs struct {
	link       *rights.Handoff
	clients    chan io.ReadWriteCloser
	filesWires chan io.ReadWriteCloser
}

func receiveHandoffs() *handoffs {
	h := &handoffs{
		link:       rights.NewHandoff(link.InheritedSocket("clients")),
		clients:    make(chan io.ReadWriteCloser, maxWaitingClients),
		filesWires: make(chan io.ReadWriteCloser, 1),
	}
	go h.receive()
	return h
}

func (h *handoffs) receive() {
	defer close(h.clients)
	defer close(h.filesWires)
	for {
		message, socket, err := h.link.Receive()
		switch {
		case err != nil:
			return
		case message.Which == handoff.MessageMsg_Which_client && socket != nil:
			h.clients <- socket
		case message.Which == handoff.MessageMsg_Which_filesWire && socket != nil:
			h.filesWires <- socket
		case message.Which == handoff.MessageMsg_Which_filesWire:
			h.filesWires <- nil
		}
	}
}

// askFilesWire returns nil if the supervisor has no such wire to give, or does not answer.
func (h *handoffs) askFilesWire() io.ReadWriteCloser {
	if err := h.link.Send(handoff.Message{Which: handoff.MessageMsg_Which_filesWire}); err != nil {
		return nil
	}
	select {
	case wire := <-h.filesWires:
		return wire
	case <-time.After(filesWireTimeout):
		return nil
	}
}
