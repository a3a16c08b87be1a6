package rights

import (
	"os"

	"quoll/internal/ipc/link"
	"quoll/schemas/handoff"
)

// A Handoff is a child's end of a link on which the supervisor passes it sockets.
type Handoff struct {
	socket *os.File
	buffer []byte
}

// NewHandoff wraps the child's datagram socket.
func NewHandoff(socket *os.File) *Handoff {
	return &Handoff{socket: socket, buffer: make([]byte, MaxMessage)}
}

// Send sends the supervisor a message. Any goroutine may call it.
func (h *Handoff) Send(message handoff.Message) error {
	data, err := handoff.MessageCodec.Marshal(message)
	if err != nil {
		return err
	}
	_, err = h.socket.Write(data)
	return err
}

// Receive returns the next message, and tells the supervisor if a socket came with it.
// The socket is nil if none did, or if we are out of descriptors.
func (h *Handoff) Receive() (message handoff.Message, socket *os.File, _ error) {
	n, files, err := Receive(h.socket, h.buffer, 1)
	if err != nil {
		return message, nil, err
	}
	message, err = Decode(h.buffer[:n])
	if err != nil {
		return message, nil, err
	}
	if len(files) > 0 {
		socket = link.Socket(files[0], message.Which.String())
	}
	if message.Receipt != 0 {
		// If this is lost, the supervisor stops waiting by itself.
		_ = h.Send(handoff.Message{Which: handoff.MessageMsg_Which_received, Receipt: message.Receipt})
	}
	return message, socket, nil
}
