package link_test

import (
	"bytes"
	"context"
	"io"
	"net"
	"testing"
	"time"

	"capnproto.org/go/capnp/v3"
	"github.com/stretchr/testify/require"

	"quoll/internal/audit"
	"quoll/internal/ipc/link"
	"quoll/schemas/control"
)

type parent struct{ control.Parent_Server }

func (parent) Settings(context.Context, control.Parent_settings) error { return nil }
func (parent) Ready(context.Context, control.Parent_ready) error       { return nil }

func (parent) Record(_ context.Context, call control.Parent_record) error {
	event, err := call.Args().Event()
	if err != nil {
		return err
	}
	_, err = audit.EventCodec.Extract(event)
	return err
}

// A recordingConn keeps a copy of what is written to it.
type recordingConn struct {
	net.Conn
	written *bytes.Buffer
}

func (c recordingConn) Write(p []byte) (int, error) {
	c.written.Write(p)
	return c.Conn.Write(p)
}

// FuzzCalls is a daemon that has been taken over, calling the supervisor. The link must end when its bytes do.
func FuzzCalls(f *testing.F) {
	near, far := net.Pipe()
	written := new(bytes.Buffer)
	link.Serve(far, capnp.Client(control.Parent_ServerToClient(parent{})))
	conn := link.Connect(recordingConn{near, written})
	client := control.Parent(conn.Bootstrap(f.Context()))
	require.NoError(f, client.Resolve(f.Context()))
	future, release := client.Record(f.Context(), func(p control.Parent_record_Params) error {
		event, err := p.NewEvent()
		if err != nil {
			return err
		}
		return audit.EventCodec.Insert(event, audit.Event{Kind: "deny", Target: "a.test"})
	})
	<-future.Done()
	release()
	require.NoError(f, conn.Close())
	f.Add(written.Bytes())
	f.Fuzz(func(t *testing.T, sent []byte) {
		near, far := net.Pipe()
		served := link.Serve(far, capnp.Client(control.Parent_ServerToClient(parent{})))
		go func() { _, _ = io.Copy(io.Discard, near) }()
		_, _ = near.Write(sent)
		_ = near.Close()
		select {
		case <-served.Done():
		case <-time.After(time.Minute):
			t.Fatal("the link hangs")
		}
	})
}
