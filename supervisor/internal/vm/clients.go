package vm

import (
	"errors"
	"iter"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"capnproto.org/go/capnp/v3"

	"quoll/internal/ipc/controlwire"
	"quoll/internal/ipc/link"
	"quoll/internal/ipc/rights"
	"quoll/internal/logs"
	"quoll/schemas/control"
	"quoll/schemas/handoff"
)

const (
	// greetingTimeout bounds the wait for a client's first message.
	greetingTimeout = 10 * time.Second

	// drainTimeout is how long clients have to hear their last answers, once the VM has ended.
	drainTimeout = time.Second

	// acceptRetryInterval is the pause after a failed accept, as when descriptors have run out.
	acceptRetryInterval = 100 * time.Millisecond
)

// ServeControl answers the control socket in the background, until the function that it returns is called.
func (v *VM) ServeControl(listener *net.UnixListener) (stop func()) {
	var clients sync.WaitGroup
	clients.Go(func() {
		for conn := range connections(listener.AcceptUnix) {
			clients.Go(func() {
				defer conn.Close()
				if err := v.serveClient(conn); err != nil {
					v.log.Warn("dropped a client", logs.Err(err))
				}
			})
		}
	})
	return func() {
		_ = listener.Close()
		drained := make(chan struct{})
		go func() {
			clients.Wait()
			close(drained)
		}()
		select {
		case <-drained:
		case <-time.After(drainTimeout):
		}
	}
}

func (v *VM) serveClient(conn *net.UnixConn) error {
	if !isOwnUser(conn) {
		return errors.New("it is another user's")
	}
	if err := conn.SetReadDeadline(time.Now().Add(greetingTimeout)); err != nil {
		return err
	}
	stream := &greetingStream{UnixConn: conn}
	defer stream.closeAttached()
	wire := link.NewWire(stream, controlwire.MaxMessage)
	greeting, err := control.GreetingCodec.Receive(wire)
	if err != nil {
		return err
	}

	switch greeting.Which {
	case control.GreetingMsg_Which_control:
		if err := conn.SetReadDeadline(time.Time{}); err != nil {
			return err
		}
		<-link.Serve(conn, capnp.Client(control.Control_ServerToClient(controlServer{v}))).Done()
		return nil
	case control.GreetingMsg_Which_exec:
		return v.clients.pass(handoff.Message{Which: handoff.MessageMsg_Which_client}, conn)
	case control.GreetingMsg_Which_publish:
		var answer control.Published
		if err := v.ports.replace(greeting.Publish, stream.takeAttached()); err != nil {
			answer.Error = err.Error()
		}
		return control.PublishedCodec.Send(wire, answer)
	default:
		return link.ErrMalformed
	}
}

func isOwnUser(conn *net.UnixConn) bool {
	raw, err := conn.SyscallConn()
	if err != nil {
		return false
	}
	var isOwn bool
	err = raw.Control(func(fd uintptr) { isOwn = peerHasUID(int(fd), os.Geteuid()) })
	return err == nil && isOwn
}

// A greetingStream is a client's connection. It keeps the descriptors that are attached to what is read.
type greetingStream struct {
	*net.UnixConn
	attached []*os.File
}

func (s *greetingStream) Read(buffer []byte) (int, error) {
	attached := make([]byte, syscall.CmsgSpace(4))
	n, attachedSize, _, _, err := s.ReadMsgUnix(buffer, attached)
	if err != nil {
		return 0, err
	}
	for _, fd := range rights.Parse(attached[:attachedSize]) {
		s.attached = append(s.attached, os.NewFile(uintptr(fd), "port"))
	}
	return n, nil
}

// takeAttached gives up the first descriptor that came, or returns nil if none did.
func (s *greetingStream) takeAttached() *os.File {
	if len(s.attached) == 0 {
		return nil
	}
	first := s.attached[0]
	s.attached = s.attached[1:]
	return first
}

func (s *greetingStream) closeAttached() { closeAll(s.attached) }

// connections yields what accept returns, until its listener is closed.
func connections[C net.Conn](accept func() (C, error)) iter.Seq[C] {
	return func(yield func(C) bool) {
		for {
			conn, err := accept()
			switch {
			case errors.Is(err, net.ErrClosed):
				return
			case err != nil:
				time.Sleep(acceptRetryInterval)
			case !yield(conn):
				return
			}
		}
	}
}
