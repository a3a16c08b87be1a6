// Command guest is the VM's init and agent. It needs nothing from the image, and trusts the host.
// The host does not trust it: nothing here is a security boundary.
package main

import (
	"errors"
	"fmt"
	"log"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"quoll/guest/internal/copying"
	"quoll/guest/internal/inbound"
	"quoll/guest/internal/port"
	"quoll/guest/internal/run"
	"quoll/guest/internal/sharefs"
	"quoll/guest/internal/system"
	"quoll/schemas/agent"
	"quoll/schemas/link"
	"quoll/schemas/mux"
)

// maxRequests is well above what vmmd lets run at once.
const maxRequests = 1024

func main() {
	log.SetFlags(0)
	log.SetPrefix("quoll guest: ")
	switch {
	case len(os.Args) > 1 && os.Args[1] == sharefs.Argument:
		sharefs.Main()
	case os.Getpid() == 1:
		log.Print(serve())
		system.PowerOff()
	default:
		copying.Main(os.Args[1:])
		link.ExitRunByHand()
	}
}

type guest struct {
	reaper *run.Reaper

	// Set once, by the Setup that precedes every other use.
	disk     *os.File
	files    int // the FUSE server's pid, or zero
	defaults run.Defaults
}

func serve() error {
	if err := system.Boot(); err != nil {
		return err
	}
	wire, err := port.Open(agent.AgentPort)
	if err != nil {
		return err
	}
	g := &guest{reaper: run.NewReaper()}
	session := mux.New(wire, mux.Even, maxRequests)
	for {
		stream, err := session.Accept()
		if err != nil {
			g.shutDown()
			return err
		}
		go g.answer(stream)
	}
}

func (g *guest) answer(stream *mux.Stream) {
	defer stream.Close()
	wire := link.NewWire(stream, agent.MaxRequest)
	request, err := agent.RequestCodec.Receive(wire)
	if err != nil {
		return
	}
	var reply agent.Reply
	switch request.Which {
	case agent.RequestMsg_Which_hello:
	case agent.RequestMsg_Which_setup:
		if err := g.setUp(*request.Setup); err != nil {
			reply.Error = err.Error()
		}
	case agent.RequestMsg_Which_exec:
		run.Exec(agent.ExecWire(stream), *request.Exec, g.defaults, g.reaper)
		return
	case agent.RequestMsg_Which_shutdown:
		g.shutDown()
	}
	_ = agent.ReplyCodec.Send(wire, reply) // If the wire has gone, serve ends.
}

func (g *guest) setUp(setup agent.Setup) (err error) {
	if err := system.SetClockAndEntropy(setup.UnixNanos, setup.Entropy); err != nil {
		return err
	}
	if g.disk, err = system.EnterRoot(); err != nil {
		return err
	}
	if err := system.SetUpNetwork(setup.Hostname); err != nil {
		return fmt.Errorf("setting up the network: %w", err)
	}
	if setup.Publishes {
		if err := inbound.Start(); err != nil {
			return fmt.Errorf("serving published ports: %w", err)
		}
	}
	trust, trustErr := system.Trust(setup.Certificates, setup.HostRoots)
	git, gitErr := system.ConfigureGit(setup.GitConfig)
	if err := errors.Join(trustErr, gitErr); err != nil {
		return err
	}
	g.defaults = run.Defaults{User: setup.User, Env: slices.Concat(trust, git, setup.Env)}
	owner, err := run.LookUpUser(setup.User)
	if err != nil || len(setup.Shares) == 0 {
		return err
	}
	g.defaults.SharesOwner = owner.UID
	g.files, err = sharefs.Start(setup.Shares, owner.UID, owner.GID)
	return err
}

// shutDown does not return. What programs wrote is on the disk and in the shares by the end.
func (g *guest) shutDown() {
	system.EndProcesses(g.files)
	unix.Sync()
	if g.disk != nil {
		system.Freeze(g.disk)
	}
	system.PowerOff()
}
