package fsdclient

import (
	"bytes"
	"encoding/binary"
	"io"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"quoll/internal/ipc/filewire"
	"quoll/internal/ipc/link"
	"quoll/schemas/files"
)

const testMark = 0x1122334455667788

// A host is the far end of a port that is never seen to hang up. As on a serial port, no read has two writes' bytes.
type host struct {
	*testing.T
	end *os.File
}

func newHost(t *testing.T, helloTimeout time.Duration) (host, *reconnector) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	h := host{t, os.NewFile(uintptr(fds[0]), "host")}
	require.NoError(t, h.end.SetDeadline(time.Now().Add(time.Minute)))
	return h, &reconnector{open: func() int { return fds[1] }, serial: true, helloTimeout: helloTimeout}
}

func (h host) send(messages ...[]byte) {
	for _, message := range messages {
		_, err := h.end.Write(message)
		require.NoError(h, err)
	}
}

func (h host) receive() []byte {
	received := make([]byte, 2*filewire.MaxMessage)
	n, err := h.end.Read(received)
	require.NoError(h, err)
	return received[:n]
}

func (h host) hello(epoch uint32, mark uint64) []byte {
	message, err := link.Build(files.NewRootHello, func(hello files.Hello) error {
		hello.SetEpoch(epoch)
		hello.SetMark(mark)
		return nil
	})
	require.NoError(h, err)
	return message
}

func (h host) reply(data []byte) []byte {
	message, err := link.Build(files.NewRootReply, func(r files.Reply) error { return r.SetData(data) })
	require.NoError(h, err)
	return message
}

func wireOver(data []byte) *link.Wire {
	return link.NewWire(bytes.NewBuffer(data), filewire.MaxMessage)
}

func TestTheNextFsdIsNeverTakenForTheRestOfAReply(t *testing.T) {
	h, r := newHost(t, time.Minute)
	h.send(h.hello(1, testMark))
	c, reply := r.connect(), h.reply(make([]byte, 100))
	for cut := range reply {
		if cut > 0 {
			h.send(reply[:cut])
		}
		h.send(h.hello(2, testMark), reply, h.hello(uint32(3+cut), testMark))
		_, err := c.receive()
		require.Error(t, err, "after %d bytes", cut)
		_, err = c.device.Write(reply)
		require.ErrorIs(t, err, io.EOF)
		c = r.connect()
		require.EqualValues(t, 3+cut, c.epoch)
		h.receive()
	}
}

func TestAFileThatHoldsAHelloIsOnlyAFile(t *testing.T) {
	h, r := newHost(t, time.Minute)
	text := h.hello(2, testMark+1)
	head, found := bytes.CutSuffix(h.reply(text), text)
	require.True(t, found)
	h.send(h.hello(1, testMark), head, text)
	reply, err := r.connect().receive()
	require.NoError(t, err)
	data, _ := reply.Data()
	assert.Equal(t, text, data)
}

func TestAnFsdThatMayHaveHalfAMessageIsEnded(t *testing.T) {
	h, r := newHost(t, time.Minute)
	h.send(h.hello(1, testMark), h.hello(2, testMark))
	r.connect()
	r.connect()
	longest := binary.LittleEndian.AppendUint32(make([]byte, 4), filewire.MaxMessage/8)
	wire := wireOver(append(longest, h.receive()...))
	_, err := wire.Receive()
	require.NoError(t, err)
	_, err = wire.Receive()
	assert.ErrorIs(t, err, link.ErrMalformed)
}

func TestAnFsdWhoseHelloWasLostIsEnded(t *testing.T) {
	h, r := newHost(t, time.Millisecond)
	h.send(h.hello(1, testMark))
	r.connect()
	next := make(chan *connection)
	go func() { next <- r.connect() }()
	for range 2 {
		_, err := wireOver(h.receive()).Receive()
		require.ErrorIs(t, err, link.ErrMalformed)
	}
	h.send(h.hello(2, testMark))
	assert.EqualValues(t, 2, (<-next).epoch)
}

func TestOverVsockEachFsdHasASocketOfItsOwn(t *testing.T) {
	first, r := newHost(t, time.Minute)
	second, other := newHost(t, time.Minute)
	r.serial = false
	first.send(first.hello(1, testMark))
	second.send(second.hello(2, testMark))
	require.EqualValues(t, 1, r.connect().epoch)
	r.open = other.open
	assert.EqualValues(t, 2, r.connect().epoch)
	_, err := first.end.Read(make([]byte, 1))
	assert.ErrorIs(t, err, io.EOF)
}
