package rights

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"quoll/schemas/handoff"
)

func TestADatagramOfAnySizeFitsAndComesBackTheSame(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for _, size := range append(random.Perm(1 << 16)[:100], 1<<16) {
		payload := make([]byte, size+1)
		payload[random.IntN(len(payload))] = 1
		datagram := handoff.Datagram{Port: uint8(size), Ticket: random.Uint64(), Payload: payload}
		sent := handoff.Message{Which: handoff.MessageMsg_Which_datagram, Datagram: &datagram}
		data, err := handoff.MessageCodec.Marshal(sent)
		require.NoError(t, err)
		require.LessOrEqual(t, len(data), MaxMessage)
		received, err := Decode(data)
		require.NoError(t, err)
		clear(data)
		require.Equal(t, sent, received)
	}
}

func FuzzHandoff(f *testing.F) {
	for _, seed := range []handoff.Message{
		{Which: handoff.MessageMsg_Which_dial, Dial: &handoff.Dial{Address: "192.0.2.1:1"}},
		{Which: handoff.MessageMsg_Which_datagram},
	} {
		data, err := handoff.MessageCodec.Marshal(seed)
		require.NoError(f, err)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		message, err := Decode(data)
		if err != nil {
			return
		}
		// The supervisor follows these pointers.
		require.Equal(t, message.Which == handoff.MessageMsg_Which_dial, message.Dial != nil)
		require.Equal(t, message.Which == handoff.MessageMsg_Which_datagram, message.Datagram != nil)
	})
}
