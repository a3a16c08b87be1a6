// Package handoff has the messages of handoff.capnp, which explains them.
package handoff

import (
	"bytes"

	"quoll/schemas/link"
)

// MaxMessage has room for the largest UDP datagram.
const MaxMessage = 1<<16 + 256

// Decode reads one datagram. The result does not share its memory.
func Decode(data []byte) (Message, error) {
	message, err := MessageCodec.Receive(link.NewWire(bytes.NewBuffer(data), len(data)))
	if err == nil && !message.hasBody() {
		err = link.ErrMalformed
	}
	return message, err
}

func (m Message) hasBody() bool {
	switch m.Which {
	case MessageMsg_Which_connection:
		return m.Connection != nil
	case MessageMsg_Which_datagram:
		return m.Datagram != nil
	case MessageMsg_Which_dial:
		return m.Dial != nil
	case MessageMsg_Which_dialed:
		return m.Dialed != nil
	default:
		return true
	}
}
