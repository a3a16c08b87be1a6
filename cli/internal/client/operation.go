package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"quoll/cli/internal/store"
	"quoll/internal/ipc/agentwire"
	"quoll/internal/ipc/link"
	"quoll/schemas/agent"
	"quoll/schemas/control"
)

const (
	// freezeTimeout leaves a guest time to flush all of its memory.
	freezeTimeout = 2 * time.Minute

	// flushTimeout bounds how long a guest can put off the cut of its power.
	flushTimeout = 30 * time.Second

	// silenceTimeout ends a flush early if the guest does not even answer a ping.
	silenceTimeout = 6 * time.Second
)

// A request asks vmmd for something other than to run a command.
type request struct {
	operation agent.Operation
	deadline  time.Time

	// setup follows the Command of an update.
	setup *agent.Setup
}

// send returns vmmd's first answer.
func (r request) send(conn net.Conn) (agent.Output, error) {
	if err := conn.SetDeadline(r.deadline); err != nil {
		return agent.Output{}, err
	}
	wire := link.NewWire(conn, agentwire.MaxRequest)
	if err := agent.CommandCodec.Send(wire, agent.Command{Operation: r.operation}); err != nil {
		return agent.Output{}, err
	}
	if r.setup != nil {
		if err := agent.SetupCodec.Send(wire, *r.setup); err != nil {
			return agent.Output{}, err
		}
	}
	return link.Receive(wire, agent.ReadRootOutput)
}

// perform returns when vmmd has carried out a request.
func perform(vm store.VM, r request) error {
	conn, err := Exec(vm)
	if err != nil {
		return err
	}
	defer conn.Close()
	output, err := r.send(conn)
	if err != nil {
		return err
	}
	if output.Which() == agent.Output_Which_exit && output.Exit().Status() != 0 {
		return exitError(output)
	}
	return nil
}

// hold returns when the guest has agreed to an operation that lasts until the connection is closed.
func hold(ctx context.Context, vm store.VM, operation agent.Operation, timeout time.Duration) (io.Closer, error) {
	conn, err := Exec(vm)
	if err != nil {
		return nil, err
	}
	stopWatching := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer stopWatching()
	output, err := request{operation: operation, deadline: time.Now().Add(timeout)}.send(conn)
	if err == nil && output.Which() == agent.Output_Which_exit {
		err = exitError(output) // An exit before the guest has agreed is a failure, whatever its status.
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

func exitError(output agent.Output) error {
	text, err := output.Exit().Error()
	if err != nil {
		return err
	}
	return errors.New(text)
}

// UpdateGuest tells the guest's agent of its new variables, certificates and ports.
func UpdateGuest(vm store.VM, setup agent.Setup) error {
	if err := CheckNotPaused(vm); err != nil {
		return err
	}
	deadline := time.Now().Add(changeTimeout)
	return perform(vm, request{operation: agent.Operation_update, deadline: deadline, setup: &setup})
}

// SyncShares returns when the guest says that all it has written is in its shares.
func SyncShares(vm store.VM) error {
	if err := CheckNotPaused(vm); err != nil {
		return err
	}
	return perform(vm, request{operation: agent.Operation_syncShares, deadline: time.Now().Add(silenceTimeout)})
}

// Freeze returns when the guest says that it has flushed its disk. It should write no more until the result is closed.
func Freeze(ctx context.Context, vm store.VM) (io.Closer, error) {
	return hold(ctx, vm, agent.Operation_freeze, freezeTimeout)
}

// Flush returns when the guest says that its programs are suspended, and that their writes are in its shares and
// volumes. With ownDisk, that covers its own disk too. The programs stay suspended until the result is closed.
func Flush(ctx context.Context, vm store.VM, ownDisk bool) (io.Closer, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() { cancel(awaitPauseOrSilence(ctx, vm)) }()
	operation := agent.Operation_flushShared
	if ownDisk {
		operation = agent.Operation_flush
	}
	flushed, err := hold(ctx, vm, operation, flushTimeout)
	switch {
	case err == nil:
		return flushed, nil
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, fmt.Errorf("its guest had not finished after %s", flushTimeout)
	default:
		return nil, err
	}
}

// awaitPauseOrSilence returns the reason why the guest will not finish a flush, or nil once ctx has ended.
func awaitPauseOrSilence(ctx context.Context, vm store.VM) error {
	lastHeard := time.Now()
	for time.Since(lastHeard) < silenceTimeout {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(200 * time.Millisecond):
		}
		status := Probe(vm)
		if status.State == control.Paused {
			return &PausedError{VM: vm.Name, Reason: status.Reason}
		}
		if status.State != Unresponsive {
			lastHeard = time.Now()
		}
	}
	return errors.New("it does not answer")
}
