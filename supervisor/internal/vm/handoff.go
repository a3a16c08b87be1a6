package vm

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"sync"
	"syscall"
	"time"

	"quoll/internal/ipc/rights"
	"quoll/schemas/handoff"
)

const (
	// receiptTimeout bounds how long a child can make us hold a socket. One that died never answers.
	receiptTimeout = time.Minute

	// fullRetryInterval is for macOS, which fails a datagram to a full socket where Linux waits.
	fullRetryInterval = 5 * time.Millisecond
)

// A handoffLink passes sockets and datagrams to one child, and reads its answers.
type handoffLink struct {
	conn   *net.UnixConn
	ending context.Context

	mu       sync.Mutex
	receipts map[uint64]context.CancelFunc
}

func newHandoffLink(ending context.Context, conn *net.UnixConn) *handoffLink {
	// macOS bounds a datagram by these, and starts them at a few KiB.
	_ = conn.SetReadBuffer(1 << 20)
	_ = conn.SetWriteBuffer(1 << 18)
	return &handoffLink{conn: conn, ending: ending, receipts: map[uint64]context.CancelFunc{}}
}

// serve calls handle, which must not wait, with each of the child's messages that is no receipt.
func (l *handoffLink) serve(handle func(handoff.Message)) {
	buffer := make([]byte, rights.MaxMessage)
	for {
		n, _, _, _, err := l.conn.ReadMsgUnix(buffer, nil)
		if err != nil {
			return
		}
		message, err := rights.Decode(buffer[:n])
		if err != nil {
			continue
		}
		if message.Which != handoff.MessageMsg_Which_received {
			handle(message)
			continue
		}
		l.mu.Lock()
		if received := l.receipts[message.Receipt]; received != nil {
			received()
		}
		l.mu.Unlock()
	}
}

// pass gives the child a copy of a socket, unread, and returns once ours may be closed.
func (l *handoffLink) pass(message handoff.Message, socket syscall.Conn) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	held, received := context.WithTimeout(l.ending, receiptTimeout)
	defer received()
	message.Receipt = rand.Uint64() | 1 // Random, since a child's successor may answer for what it was sent.
	l.mu.Lock()
	l.receipts[message.Receipt] = received
	l.mu.Unlock()
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.receipts, message.Receipt)
	}()

	var sendErr error
	err = raw.Control(func(fd uintptr) { sendErr = l.send(message, syscall.UnixRights(int(fd))) })
	if err = errors.Join(err, sendErr); err == nil {
		<-held.Done()
	}
	return err
}

func (l *handoffLink) send(message handoff.Message, rights []byte) error {
	data, err := handoff.MessageCodec.Marshal(message)
	if err != nil {
		return err
	}
	if err := l.conn.SetWriteDeadline(time.Now().Add(clientTimeout)); err != nil {
		return err
	}
	for deadline := time.Now().Add(clientTimeout); ; time.Sleep(fullRetryInterval) {
		_, _, err := l.conn.WriteMsgUnix(data, rights, nil)
		if !errors.Is(err, syscall.ENOBUFS) || time.Now().After(deadline) {
			return err
		}
	}
}
