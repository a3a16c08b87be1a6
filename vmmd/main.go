// Command vmmd drives one VM's hypervisor, and is the host's end of the guest agent's wire.
// It trusts neither the guest nor, once the guest runs, the hypervisor.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"

	"quoll/schemas/agent"
	"quoll/schemas/control"
	"quoll/schemas/daemon"
	"quoll/schemas/link"
	"quoll/schemas/logs"
	"quoll/schemas/settings"
	"quoll/vmmd/internal/machine"
	"quoll/vmmd/internal/qemu"
	"quoll/vmmd/internal/wallclock"
)

func main() {
	supervisor, config, err := daemon.Connect(settings.VmmdCodec)
	if err != nil {
		logs.Stderr.Exit(err)
	}
	parent := parent{control.VmmdParent(supervisor.Client)}
	reason, err := run(supervisor, parent, config)
	if err != nil {
		reason = err.Error()
	}
	parent.ending(reason, errors.Is(err, machine.ErrSilent))
	logs.Stderr.Exit(err)
}

func run(supervisor *daemon.Supervisor, parent parent, config settings.Vmmd) (_ string, err error) {
	m := machine.Machine{
		Supervisor: supervisor, Deadlines: machine.DeadlinesFor(config.Trial), Timeout: time.Duration(config.TimeoutNanos),
		Clients: clients(), Stop: parent.stop(), Output: link.InheritedSocket("output"), KeepStdin: config.KeepStdin,
	}
	if m.ClockJumps, err = wallclock.Jumps(); err != nil {
		return "", err
	}
	if m.Setup, err = agent.SetupCodec.Unmarshal(config.Setup); err != nil {
		return "", err
	}
	if len(config.Command) > 0 {
		command, err := agent.CommandCodec.Unmarshal(config.Command)
		if err != nil {
			return "", err
		}
		m.Command = &command
	}
	if config.Hypervisor != "qemu" {
		return "", fmt.Errorf("no driver for the hypervisor %q", config.Hypervisor)
	}
	m.Hypervisor = qemu.New(config, parent.spawn, link.InheritedSocket("monitor"), link.InheritedSocket("agent"))
	var console machine.Transcript
	logged := make(chan struct{})
	go func() {
		console.Log("console", link.InheritedSocket("console"))
		close(logged)
	}()
	reason, err := m.Run()
	if errors.Is(err, machine.ErrReset) {
		select {
		case <-logged:
		case <-time.After(time.Second):
		}
	}
	return reason, console.Explain(err)
}

// clients yields the connections that the supervisor passes in.
func clients() <-chan io.ReadWriteCloser {
	conns := make(chan io.ReadWriteCloser)
	socket := link.InheritedFile("clients")
	go func() {
		defer close(conns)
		rights := make([]byte, syscall.CmsgSpace(4))
		for {
			n, size, _, _, err := syscall.Recvmsg(int(socket.Fd()), []byte{0}, rights, 0)
			if errors.Is(err, syscall.EINTR) {
				continue
			} else if err != nil || n == 0 {
				return
			}
			messages, _ := syscall.ParseSocketControlMessage(rights[:size]) // Empty if we are out of descriptors.
			for _, message := range messages {
				fds, _ := syscall.ParseUnixRights(&message)
				for _, fd := range fds {
					conns <- link.Socket(fd, "client")
				}
			}
		}
	}()
	return conns
}

type parent struct{ client control.VmmdParent }

func (p parent) spawn(args []string) error {
	future, release := p.client.SpawnHypervisor(context.Background(), func(params control.VmmdParent_spawnHypervisor_Params) error {
		list, err := params.NewArgs(int32(len(args)))
		for i := 0; err == nil && i < len(args); i++ {
			err = list.Set(i, args[i])
		}
		return err
	})
	defer release()
	_, err := future.Struct()
	return err
}

// stop closes when the supervisor asks for a shutdown, or dies.
func (p parent) stop() <-chan struct{} {
	future, _ := p.client.AwaitStop(context.Background(), nil)
	return future.Done()
}

func (p parent) ending(reason string, silent bool) {
	future, release := p.client.Ending(context.Background(), func(params control.VmmdParent_ending_Params) error {
		params.SetSilentGuest(silent)
		return params.SetReason(reason)
	})
	defer release()
	<-future.Done()
}
