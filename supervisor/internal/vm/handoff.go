package vm

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"quoll/internal/ipc/rights"
	"quoll/internal/logs"
	"quoll/schemas/handoff"
)

const (
	// sendTimeout bounds the wait for a child to make room on its link.
	sendTimeout = 10 * time.Second

	// receiptTimeout bounds how long a child can make us hold a socket. A child that has died never answers.
	receiptTimeout = time.Minute

	// fullRetryInterval is for macOS, which fails a datagram to a full socket where Linux waits.
	fullRetryInterval = 5 * time.Millisecond
)

// A broker answers the requests that netd and vmmd make where there is no connect filter. Its methods never wait.
type broker interface {
	dial(handoff.Dial)
	giveFilesWire()
}

// ServeHandoffs starts to serve the published sockets, and the two links on which sockets are passed to children.
// Each published socket is a listening TCP socket or a bound UDP one.
func (v *VM) ServeHandoffs(published []int) {
	for number, fd := range published {
		if err := v.ports.replace(uint8(number), os.NewFile(uintptr(fd), "port")); err != nil {
			v.log.Warn("cannot serve a published port", logs.Err(err))
		}
	}
	broker := newBroker(v)
	go v.clients.serve(func(message handoff.Message) {
		if message.Which == handoff.MessageMsg_Which_filesWire {
			broker.giveFilesWire()
		}
	})
	go v.ports.netd.serve(func(message handoff.Message) {
		switch message.Which {
		case handoff.MessageMsg_Which_datagram:
			v.ports.sendReply(*message.Datagram)
		case handoff.MessageMsg_Which_dial:
			broker.dial(*message.Dial)
		default: // Only the supervisor sends the others.
		}
	})
}

// A handoffLink passes sockets and datagrams to one child, and reads its answers. See handoff.capnp.
type handoffLink struct {
	conn   *net.UnixConn
	ending context.Context

	mu sync.Mutex
	// awaited has, for each receipt that has yet to come, the function that ends the wait for it.
	awaited map[uint64]context.CancelFunc
}

func newHandoffLink(ending context.Context, conn *net.UnixConn) *handoffLink {
	// macOS bounds a datagram by these sizes, and starts them at a few KiB. Linux needs neither.
	_ = conn.SetReadBuffer(1 << 20)
	_ = conn.SetWriteBuffer(1 << 18)
	return &handoffLink{conn: conn, ending: ending, awaited: map[uint64]context.CancelFunc{}}
}

// serve calls handle with each of the child's messages, other than receipts. handle must not wait.
func (l *handoffLink) serve(handle func(handoff.Message)) {
	buffer := make([]byte, rights.MaxMessage)
	for {
		n, _, _, _, err := l.conn.ReadMsgUnix(buffer, nil)
		if err != nil {
			return
		}
		message, err := rights.Decode(buffer[:n])
		if err != nil {
			continue // The link outlasts a bad datagram, since the child's successor needs it.
		}
		if message.Which == handoff.MessageMsg_Which_received {
			l.endWait(message.Receipt)
		} else {
			handle(message)
		}
	}
}

// pass gives the child a copy of a socket, unread, and returns once ours may be closed.
func (l *handoffLink) pass(message handoff.Message, socket syscall.Conn) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	// A receipt is never zero. It is random, since a child's successor may answer for what the child was sent.
	message.Receipt = rand.Uint64() | 1
	received := l.beginWait(message.Receipt)
	defer l.endWait(message.Receipt)

	var sendErr error
	if err := raw.Control(func(fd uintptr) { sendErr = l.send(message, syscall.UnixRights(int(fd))) }); err != nil {
		return err
	}
	if sendErr != nil {
		return sendErr
	}
	<-received
	return nil
}

// beginWait returns a channel that is closed when the receipt comes, when it is overdue, or when the VM ends.
func (l *handoffLink) beginWait(receipt uint64) <-chan struct{} {
	wait, cancel := context.WithTimeout(l.ending, receiptTimeout)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.awaited[receipt] = cancel
	return wait.Done()
}

// endWait ignores a receipt that nobody waits for.
func (l *handoffLink) endWait(receipt uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if cancel := l.awaited[receipt]; cancel != nil {
		cancel()
		delete(l.awaited, receipt)
	}
}

func (l *handoffLink) send(message handoff.Message, attached []byte) error {
	data, err := handoff.MessageCodec.Marshal(message)
	if err != nil {
		return err
	}
	deadline := time.Now().Add(sendTimeout)
	if err := l.conn.SetWriteDeadline(deadline); err != nil {
		return err
	}
	for {
		_, _, err := l.conn.WriteMsgUnix(data, attached, nil)
		if !errors.Is(err, syscall.ENOBUFS) || time.Now().After(deadline) {
			return err
		}
		time.Sleep(fullRetryInterval)
	}
}
