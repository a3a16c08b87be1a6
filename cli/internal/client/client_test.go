package client

import (
	"bytes"
	"context"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"capnproto.org/go/capnp/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/cli/internal/store"
	"quoll/internal/hint"
	"quoll/internal/ipc/link"
	"quoll/schemas/agent"
	"quoll/schemas/control"
)

// releasedGreeting is what every release sends to speak RPC: one segment, with a struct of one word that is zero.
var releasedGreeting = []byte{
	0, 0, 0, 0, 2, 0, 0, 0,
	0, 0, 0, 0, 1, 0, 0, 0,
	0, 0, 0, 0, 0, 0, 0, 0,
}

// A fakeSupervisor holds a VM's run lock and answers its control socket.
type fakeSupervisor struct {
	runLock *store.RunLock

	changes        atomic.Int32
	otherGreetings atomic.Int32
}

func startFakeSupervisor(t *testing.T) (store.VM, *fakeSupervisor) {
	t.Helper()
	home, err := store.OpenAt(t.TempDir(), t.TempDir())
	require.NoError(t, err)
	runLock, err := home.Create("dev", store.Record{}, func(string) error { return nil })
	require.NoError(t, err)
	t.Cleanup(runLock.Release)
	socket, err := Listen(runLock)
	require.NoError(t, err)
	defer socket.Close()
	listener, err := net.FileListener(socket)
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })

	supervisor := &fakeSupervisor{runLock: runLock}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			supervisor.serve(conn)
		}
	}()
	return runLock.VM, supervisor
}

func (s *fakeSupervisor) serve(conn net.Conn) {
	defer conn.Close()
	greeting := make([]byte, len(releasedGreeting))
	if _, err := io.ReadFull(conn, greeting); err != nil {
		return
	}
	if !bytes.Equal(greeting, releasedGreeting) {
		s.otherGreetings.Add(1)
		return
	}
	<-link.Serve(conn, capnp.Client(control.Control_ServerToClient(s))).Done()
}

func (*fakeSupervisor) Status(_ context.Context, call control.Control_status) error {
	results, err := call.AllocResults()
	if err != nil {
		return err
	}
	status, err := results.NewStatus()
	if err != nil {
		return err
	}
	return status.SetState(control.Running)
}

func (s *fakeSupervisor) Stop(_ context.Context, call control.Control_stop) error {
	s.runLock.Release()
	_, err := call.AllocResults()
	return err
}

func (s *fakeSupervisor) Change(context.Context, control.Control_change) error {
	s.changes.Add(1)
	return nil
}

func TestAVMOfAnotherVersionCanOnlyBeListedAndStopped(t *testing.T) {
	for name, runState := range map[string]string{
		"from before there were versions": `{"version": 1, "settings": {}}`,
		"from a later release":            `{"version": 1, "protocol": 65535, "settings": {}}`,
	} {
		t.Run(name, func(t *testing.T) {
			vm, supervisor := startFakeSupervisor(t)
			require.NoError(t, os.WriteFile(filepath.Join(vm.Dir, "session.json"), []byte(runState), 0o600))
			assert.Equal(t, control.Running, Status(vm).State)
			assert.Equal(t, control.Running, Probe(vm).State)

			_, execErr := Exec(vm)
			_, freezeErr := Freeze(t.Context(), vm)
			_, flushErr := Flush(t.Context(), vm, true)
			running, actErr := IfRunning(vm, func(store.RunState) error { return nil })
			assert.True(t, running)
			for what, err := range map[string]error{
				"Exec":        execErr,
				"Freeze":      freezeErr,
				"Flush":       flushErr,
				"IfRunning":   actErr,
				"Change":      Change(vm, control.Change{}),
				"Publish":     Publish(vm, 0, nil),
				"UpdateGuest": UpdateGuest(vm, agent.Setup{}),
			} {
				require.ErrorIs(t, err, ErrOtherVersion, what)
				problem, advice := hint.Split(err)
				assert.Equal(t, "dev was started by another version of Quoll", problem, what)
				assert.Equal(t, "restart it: `quoll stop dev`, then `quoll start dev`", advice, what)
			}

			forced, err := Stop(vm, false)
			require.NoError(t, err)
			assert.False(t, forced)
			assert.Equal(t, Stopped, Status(vm).State)
			assert.Zero(t, supervisor.changes.Load())
			assert.Zero(t, supervisor.otherGreetings.Load())
		})
	}
}

func TestAVMOfThisVersionTakesChanges(t *testing.T) {
	vm, supervisor := startFakeSupervisor(t)
	require.NoError(t, vm.SetRunState(store.RunState{}))
	running, err := IfRunning(vm, func(store.RunState) error { return Change(vm, control.Change{}) })
	require.NoError(t, err)
	assert.True(t, running)
	assert.EqualValues(t, 1, supervisor.changes.Load())
}

func TestTheStatusAndStopCallsKeepTheirInterface(t *testing.T) {
	assert.Equal(t, uint64(0xf8d1c66afde9c3c0), uint64(control.Control_TypeID))
}
