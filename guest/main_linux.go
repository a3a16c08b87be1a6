// Command guest is the VM's init and agent. It needs nothing from the image, and trusts the host.
// The host does not trust it: nothing here is a security boundary.
package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"quoll/guest/internal/clones"
	"quoll/guest/internal/copying"
	"quoll/guest/internal/inbound"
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

func main() {
	log.SetFlags(0)
	log.SetPrefix("quoll guest: ")
	switch {
	case len(os.Args) > 1 && os.Args[1] == shareserver.Argument:
		shareserver.Main()
	case len(os.Args) > 1 && os.Args[1] == clones.Argument:
		clones.Main(os.Args[2:])
	case os.Args[0] == system.Modprobe:
		system.LoadModules(os.Args[1:])
	case os.Getpid() == 1:
		log.Print(serve())
		system.PowerOff(false)
	default:
		copying.Main(os.Args[1:])
		link.ExitRunByHand()
	}
}

type guest struct {
	reaper *run.Reaper
	clock  system.Clock
	ending sync.Mutex // never unlocked

	// Set once, by the Setup that precedes every other use.
	disks  []*os.File // those that are written
	shares []agent.Share
	files  int    // the FUSE server's pid, or zero
	owner  uint32 // of shared files
	relay  *clones.Relay

	defaults atomic.Pointer[run.Defaults]
}

func serve() error {
	if err := system.Boot(); err != nil {
		return err
	}
	wire, err := port.Open(agentwire.AgentPort)
	if err != nil {
		return err
	}
	g := &guest{reaper: run.NewReaper()}
	go func() { g.shutDown(system.AwaitPowerSignal()) }()
	session := mux.New(wire, mux.Even, maxRequests)
	for {
		stream, err := session.Accept()
		if err != nil {
			g.shutDown(false)
			return err
		}
		go g.answer(stream)
	}
}

func (g *guest) answer(stream *mux.Stream) {
	defer stream.Close()
	wire := link.NewWire(stream, agentwire.MaxRequest)
	request, err := agent.RequestCodec.Receive(wire)
	if err != nil {
		return
	}
	switch request.Which {
	case agent.RequestMsg_Which_hello:
	case agent.RequestMsg_Which_setup:
		err = g.setUp(*request.Setup)
	case agent.RequestMsg_Which_update:
		err = g.update(*request.Update)
	case agent.RequestMsg_Which_markClock:
		g.clock.Mark()
	case agent.RequestMsg_Which_setClock:
		err = g.clock.Set(request.SetClock)
	case agent.RequestMsg_Which_exec:
		if request.Exec.Operation == agent.Operation_clone {
			g.relay.Serve(stream, *g.defaults.Load())
			return
		}
		g.relay.AwaitFilled()
		if slices.Equal(request.Exec.Args, []string{"/proc/1/exe", bundle.RootArgument}) {
			defer system.Suspend(g.files)() // An image is of one moment.
		}
		run.Exec(agentwire.ExecWire(stream), *request.Exec, *g.defaults.Load(), g.reaper)
		return
	case agent.RequestMsg_Which_freeze:
		if err = system.Freeze(g.disks[0]); err == nil {
			defer system.Thaw(g.disks[0])
			defer func() { _, _ = io.Copy(io.Discard, stream) }() // Until the host closes it, or goes.
		}
	case agent.RequestMsg_Which_flush:
		var resume func()
		resume, err = g.flush(request.Flush)
		defer resume()
		defer func() { _, _ = io.Copy(io.Discard, stream) }() // Until the host closes it, or cuts the power.
	case agent.RequestMsg_Which_shutdown:
		g.shutDown(false)
	}
	var reply agent.Reply
	if err != nil {
		reply.Error = err.Error()
	}
	_ = agent.ReplyCodec.Send(wire, reply) // If the wire has gone, serve ends.
}

func (g *guest) setUp(setup agent.Setup) error {
	g.clock.Mark()
	if err := errors.Join(g.clock.Set(setup.UnixNanos), system.AddEntropy(setup.Entropy)); err != nil {
		return err
	}
	go g.clock.Keep()
	disk, err := system.EnterRoot()
	if err != nil {
		return err
	}
	g.disks = append(g.disks, disk)
	if err := system.TakeName(setup.Hostname); err != nil {
		return err
	}
	owner, err := run.LookUpUser(setup.User)
	if err != nil {
		return err
	}
	g.relay = &clones.Relay{Clones: setup.Clones, Reaper: g.reaper}
	if err := g.mountClones(setup, owner, false); err != nil {
		return err
	}
	if err := g.mountAll(setup, owner); err != nil {
		return err
	}
	if err := g.mountClones(setup, owner, true); err != nil {
		return err
	}
	if setup.ImageFolder != "" {
		_ = os.MkdirAll(setup.ImageFolder, 0o755) // If it cannot be made, a command that needs it says so.
	}
	return g.update(setup)
}

// mountClones mounts the clones that lie inside a share or a volume, or else the others.
func (g *guest) mountClones(setup agent.Setup, owner run.User, inner bool) error {
	for _, clone := range slices.SortedFunc(slices.Values(setup.Clones), func(a, b agent.Clone) int { return cmp.Compare(a.Path, b.Path) }) {
		inShare := slices.ContainsFunc(setup.Shares, func(s agent.Share) bool { return strings.HasPrefix(clone.Path, s.Path+"/") })
		inVolume := slices.ContainsFunc(setup.Volumes, func(v agent.Volume) bool { return strings.HasPrefix(clone.Path, v.Path+"/") })
		if inner != (inShare || inVolume) {
			continue
		}
		g.owner = owner.UID
		if err := clones.Mount(g.disks[0], clone, owner); err != nil {
			return fmt.Errorf("cannot mount a clone at %s: %w", clone.Path, err)
		}
	}
	return nil
}

// mountAll mounts whatever lies inside another mount after that one.
func (g *guest) mountAll(setup agent.Setup, owner run.User) (err error) {
	volumes := func(holdingShares bool) error {
		for _, volume := range slices.SortedFunc(slices.Values(setup.Volumes), func(a, b agent.Volume) int { return cmp.Compare(a.Path, b.Path) }) {
			if holdingShares != slices.ContainsFunc(setup.Shares, func(s agent.Share) bool { return strings.HasPrefix(s.Path, volume.Path+"/") }) {
				continue
			}
			top, err := system.MountVolume(slices.Index(setup.Volumes, volume), volume, int(owner.UID), int(owner.GID))
			if err != nil {
				return fmt.Errorf("cannot mount a volume at %s: %w", volume.Path, err)
			} else if top != nil {
				g.disks = append(g.disks, top)
			}
		}
		return nil
	}
	if err = volumes(true); err == nil && len(setup.Shares) > 0 {
		g.owner, g.shares = owner.UID, setup.Shares
		g.files, err = shareserver.Start(setup.Shares, owner.UID, owner.GID)
	}
	if err != nil {
		return err
	}
	return volumes(false)
}

// update applies the part of a Setup that can change while the guest runs.
func (g *guest) update(setup agent.Setup) error {
	if setup.Publishes {
		if err := inbound.Start(); err != nil {
			return fmt.Errorf("serving published ports: %w", err)
		}
	}
	trust, trustErr := system.Trust(setup.Certificates, setup.HostRoots)
	git, gitErr := system.ConfigureGit(setup.GitConfig)
	npm, npmErr := system.ConfigureNPM(setup.NpmConfig)
	system.ConfigureCargo(setup.CargoConfig)
	if err := errors.Join(trustErr, gitErr, npmErr); err != nil {
		return err
	}
	g.defaults.Store(&run.Defaults{
		User: setup.User, Folder: setup.ImageFolder, Env: slices.Concat(setup.ImageEnv, trust, git, npm, setup.Env), SharesOwner: g.owner,
	})
	return nil
}

// flush leaves out the VM's own disk unless it is asked for.
func (g *guest) flush(ownDisk bool) (resume func(), _ error) {
	if ownDisk {
		return system.Flush(g.shares, g.disks, g.files)
	}
	return system.Flush(g.shares, g.disks[1:], g.files)
}

// shutDown does not return. What programs wrote is on the disks and in the shares by the end.
func (g *guest) shutDown(reboot bool) {
	g.ending.Lock()
	system.EndProcesses(g.files)
	system.Sync()
	for _, disk := range g.disks {
		system.PutAway(disk)
	}
	system.PowerOff(reboot)
}
