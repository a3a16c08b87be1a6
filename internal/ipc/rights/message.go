package rights

import (
	"bytes"

	"quoll/internal/ipc/link"
	"quoll/schemas/handoff"
)

// MaxMessage has room for the largest UDP datagram.
const MaxMessage = 1<<16 + 256

// Decode reads one datagram. The result does not share its memory, and the pointer that its Which selects is not nil.
func Decode(data []byte) (handoff.Message, error) {
	message, err := handoff.MessageCodec.Receive(link.NewWire(bytes.NewBuffer(data), len(data)))
	if err != nil {
		return handoff.Message{}, err
	}
	if !hasBody(message) {
		return handoff.Message{}, link.ErrMalformed
	}
	return message, nil
}

func hasBody(m handoff.Message) bool {
	switch m.Which {
	case handoff.MessageMsg_Which_connection:
		return m.Connection != nil
	case handoff.MessageMsg_Which_datagram:
		return m.Datagram != nil
	case handoff.MessageMsg_Which_dial:
		return m.Dial != nil
	case handoff.MessageMsg_Which_dialed:
		return m.Dialed != nil
	default:
		return true
	}
}
