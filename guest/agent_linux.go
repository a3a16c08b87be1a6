package main

import (
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"quoll/guest/internal/clones"
	"quoll/guest/internal/engine"
	"quoll/guest/internal/phases"
	"quoll/guest/internal/port"
	"quoll/guest/internal/run"
	"quoll/guest/internal/shareserver"
	"quoll/guest/internal/system"
	"quoll/internal/bundle"
	"quoll/internal/ipc/agentwire"
	"quoll/internal/ipc/link"
	"quoll/internal/ipc/mux"
	"quoll/schemas/agent"
)

// maxRequests is well above what vmmd lets run at once.
const maxRequests = 1024

// stopTimeout is how long an init, a command with a stop signal, and Docker have to end in their own way. With the
// 10 seconds that other programs then get, it is within the 30 that the host allows.
const stopTimeout = 15 * time.Second

// A guest is init's state. It serves agent.capnp.
type guest struct {
	sessions     run.Sessions
	reaper       *run.Reaper
	clock        system.Clock
	shuttingDown sync.Mutex // It is never unlocked.
	defaults     atomic.Pointer[run.Defaults]

	// spareServer is nil unless the guest has been a template.
	spareServer *shareserver.Server

	// The rest is set once, by the Setup that comes before every other use. A template may have set the first disk.

	// disks has the top directory of each disk that is written. The VM's own is first.
	disks []*os.File

	shares []agent.Share

	// shareServerPID is zero if there are no shares.
	shareServerPID int

	// sharesOwner is the uid that the files in shares and clones have.
	sharesOwner uint32

	clones *clones.Relay
	own    *run.OwnCommand

	// engine is nil without Docker.
	engine *engine.Engine
}

// runInit boots the guest and serves the host. It returns only if the guest cannot boot.
func runInit() error {
	if err := system.Boot(); err != nil {
		return err
	}
	wire, err := port.Open(agentwire.AgentPort)
	if err != nil {
		return err
	}
	g := &guest{reaper: run.NewReaper()}
	go func() { g.shutDown(system.AwaitPowerSignal()) }()
	streams := mux.New(wire, mux.Even, maxRequests)
	for {
		stream, err := streams.Accept()
		if err != nil {
			g.shutDown(false)
			return err
		}
		go g.serve(stream)
	}
}

// serve answers the one request that a stream carries.
func (g *guest) serve(stream *mux.Stream) {
	defer stream.Close()
	wire := link.NewWire(stream, agentwire.MaxRequest)
	request, err := agent.RequestCodec.Receive(wire)
	if err != nil {
		return
	}
	switch request.Which {
	case agent.RequestMsg_Which_setup:
		reply(wire, g.setUp(*request.Setup))
	case agent.RequestMsg_Which_update:
		reply(wire, g.update(*request.Update))
	case agent.RequestMsg_Which_markClock:
		g.clock.Mark()
		reply(wire, nil)
	case agent.RequestMsg_Which_setClock:
		reply(wire, g.clock.Set(request.SetClock))
	case agent.RequestMsg_Which_exec:
		g.exec(stream, *request.Exec)
	case agent.RequestMsg_Which_freeze:
		g.freeze(stream, wire)
	case agent.RequestMsg_Which_flush:
		g.flush(stream, wire, request.Flush)
	case agent.RequestMsg_Which_syncShares:
		reply(wire, system.SyncShares(g.shares))
	case agent.RequestMsg_Which_shutdown:
		g.shutDown(false)
	case agent.RequestMsg_Which_becomeTemplate:
		reply(wire, g.becomeTemplate(request.BecomeTemplate))
	case agent.RequestMsg_Which_hello:
		reply(wire, nil)
	}
}

func reply(wire *link.Wire, err error) {
	message := agent.Reply{Phases: phases.Take()}
	if err != nil {
		message.Error = err.Error()
	}
	_ = agent.ReplyCodec.Send(wire, message) // If the host has gone, runInit finds out.
}

func (g *guest) exec(stream *mux.Stream, command agent.Command) {
	if command.Operation == agent.Operation_clone {
		g.clones.Serve(stream, *g.defaults.Load())
		return
	}
	g.clones.AwaitFilled()
	if slices.Equal(command.Args, []string{"/proc/1/exe", bundle.RootArgument}) {
		// An image must show the disk as it was at one moment.
		resume := system.Suspend(g.shareServerPID)
		defer resume()
	}
	wire := agentwire.ExecWire(stream)
	switch command.Session {
	case agent.Session_none:
		run.Exec(wire, command, *g.defaults.Load(), g.reaper)
	case agent.Session_join:
		g.sessions.Join(wire, command)
	default:
		g.sessions.Run(wire, command, *g.defaults.Load(), g.reaper)
	}
}

// freeze keeps the VM's own disk frozen until the host closes the stream.
func (g *guest) freeze(stream *mux.Stream, wire *link.Wire) {
	err := system.Freeze(g.disks[0])
	reply(wire, err)
	if err != nil {
		return
	}
	awaitClose(stream)
	system.Thaw(g.disks[0])
}

// flush keeps the guest ready for a power cut until the host closes the stream.
func (g *guest) flush(stream *mux.Stream, wire *link.Wire, withOwnDisk bool) {
	disks := g.disks
	if !withOwnDisk {
		disks = disks[1:]
	}
	resume, err := system.Flush(g.shares, disks, g.shareServerPID)
	reply(wire, err)
	awaitClose(stream)
	resume()
}

func awaitClose(stream *mux.Stream) {
	_, _ = io.Copy(io.Discard, stream) // An error ends the stream too.
}

// shutDown does not return. By the end, what programs wrote is on the disks and in the shares.
func (g *guest) shutDown(reboot bool) {
	g.shuttingDown.Lock()
	if g.spareServer != nil {
		g.spareServer.Close()
	}
	var stopping sync.WaitGroup
	if g.own != nil {
		stopping.Go(func() { g.own.Stop(g.reaper, stopTimeout) })
	}
	if g.engine != nil {
		stopping.Go(func() { g.engine.Stop(stopTimeout) })
	}
	stopping.Wait()
	system.EndProcesses(g.shareServerPID)
	system.Sync()
	for _, disk := range g.disks {
		system.TrimAndFreeze(disk)
	}
	system.PowerOff(reboot)
}
