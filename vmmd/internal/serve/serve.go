// Package serve is all of vmmd but its choice of hypervisor: it joins a machine.Machine to the supervisor, which it
// trusts.
package serve

import (
	"errors"
	"io"
	"runtime/debug"
	"time"

	"quoll/internal/ipc/daemon"
	"quoll/internal/ipc/link"
	"quoll/internal/logs"
	"quoll/schemas/agent"
	"quoll/schemas/settings"
	"quoll/vmmd/internal/hypervisor"
	"quoll/vmmd/internal/machine"
	"quoll/vmmd/internal/wallclock"
)

const (
	// memoryBudget is above what the most commands can hold when nobody reads their output. It keeps garbage from
	// adding to that.
	memoryBudget = 64 << 20

	// consoleDrainTimeout bounds the wait for the console's last lines, which tell a panic from a reboot.
	consoleDrainTimeout = time.Second
)

// A Host is what a hypervisor's driver can ask of the supervisor.
type Host struct {
	Spawn hypervisor.Spawn

	// FilesWire returns the hypervisor's end of the file wire, or nil if it has been taken.
	// Only a supervisor with no connect filter answers.
	FilesWire func() io.ReadWriteCloser
}

// A Driver prepares a hypervisor, and also returns what the guest writes on its console.
type Driver func(settings.Vmmd, Host) (_ hypervisor.Hypervisor, console io.Reader, _ error)

// Main runs the guest, tells the supervisor why it ended, and exits.
func Main(driver Driver) {
	debug.SetMemoryLimit(memoryBudget)
	connected, config, err := daemon.Connect(settings.VmmdCodec)
	if err != nil {
		logs.Stderr.Exit(err)
	}
	parent := supervisor{connected}
	reason, err := run(parent, config, driver)
	if err != nil {
		reason = err.Error()
	}
	parent.reportEnding(reason, errors.Is(err, machine.ErrSilent))
	logs.Stderr.Exit(err)
}

func run(parent supervisor, config settings.Vmmd, driver Driver) (reason string, _ error) {
	handoffs := receiveHandoffs()
	m, err := newMachine(parent, config)
	if err != nil {
		return "", err
	}
	m.Clients = handoffs.clients
	var console io.Reader
	m.Hypervisor, console, err = driver(config, Host{Spawn: parent.spawnHypervisor, FilesWire: handoffs.askFilesWire})
	if err != nil {
		return "", err
	}
	saving := link.InheritedSocket("saving")
	if config.Template == settings.Template_save {
		m.Save = func() error { return m.Hypervisor.(hypervisor.Saver).Save(link.InheritedFile("template"), saving) }
		m.SaveWithRoot = config.WithRoot
	} else {
		_ = saving.Close()
	}

	var transcript machine.Transcript
	consoleEnded := make(chan struct{})
	go func() {
		transcript.Log("console", console)
		close(consoleEnded)
	}()
	reason, err = m.Run()
	if errors.Is(err, machine.ErrReset) {
		select {
		case <-consoleEnded:
		case <-time.After(consoleDrainTimeout):
		}
	}
	return reason, transcript.Explain(err)
}

// newMachine returns a Machine that has yet to be given its hypervisor and its clients.
func newMachine(parent supervisor, config settings.Vmmd) (*machine.Machine, error) {
	clockJumps, err := wallclock.Jumps()
	if err != nil {
		return nil, err
	}
	setup, err := agent.SetupCodec.Unmarshal(config.Setup)
	if err != nil {
		return nil, err
	}
	m := &machine.Machine{
		Supervisor: parent,
		Deadlines:  machine.DeadlinesFor(config.Trial),
		Setup:      setup,
		Output:     link.InheritedSocket("output"),
		KeepStdin:  config.KeepStdin,
		ClockJumps: clockJumps,
		Timeout:    time.Duration(config.TimeoutNanos),
		Stop:       parent.stopRequested(),
	}
	if len(config.Command) > 0 {
		command, err := agent.CommandCodec.Unmarshal(config.Command)
		if err != nil {
			return nil, err
		}
		m.Command = &command
	}
	return m, nil
}
