package serve

import (
	"context"

	"quoll/internal/ipc/daemon"
	"quoll/schemas/control"
)

// A supervisor adds the calls of control.capnp's VmmdParent to those that every daemon has. It is a machine.Supervisor.
type supervisor struct{ *daemon.Supervisor }

func (s supervisor) client() control.VmmdParent { return control.VmmdParent(s.Client) }

func (s supervisor) AwaitRoom() error {
	future, release := s.client().AwaitRoom(context.Background(), nil)
	defer release()
	_, err := future.Struct()
	return err
}

func (s supervisor) spawnHypervisor(args []string) error {
	setArgs := func(params control.VmmdParent_spawnHypervisor_Params) error {
		list, err := params.NewArgs(int32(len(args)))
		if err != nil {
			return err
		}
		for i, arg := range args {
			if err := list.Set(i, arg); err != nil {
				return err
			}
		}
		return nil
	}
	future, release := s.client().SpawnHypervisor(context.Background(), setArgs)
	defer release()
	_, err := future.Struct()
	return err
}

// stopRequested returns a channel that is closed when the supervisor asks for a shutdown, or dies.
func (s supervisor) stopRequested() <-chan struct{} {
	future, _ := s.client().AwaitStop(context.Background(), nil) // The call lasts as long as this process.
	return future.Done()
}

// reportEnding returns when the supervisor has the reason, or has gone.
func (s supervisor) reportEnding(reason string, silentGuest bool) {
	future, release := s.client().Ending(context.Background(), func(params control.VmmdParent_ending_Params) error {
		params.SetSilentGuest(silentGuest)
		return params.SetReason(reason)
	})
	defer release()
	<-future.Done()
}
