package vm

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"quoll/internal/audit"
	"quoll/internal/journal"
	"quoll/internal/logs"
	"quoll/internal/spawn"
	"quoll/internal/vmdir"
	"quoll/schemas/plan"
	"quoll/supervisor/internal/child"
	"quoll/supervisor/internal/floor"
)

const (
	// These back up vmmd's own, shorter deadlines, in case it is the one that hangs.
	startTimeout = 5 * time.Minute
	stopTimeout  = 45 * time.Second

	// lastWords is how long vmmd may outlast the hypervisor, to say why the guest ended.
	lastWords = 2 * time.Second

	// A guest that can crash a daemon at will gets this many restarts, then one each interval.
	// Past that the VM is stopped.
	restartBurst    = 60
	restartInterval = 5 * time.Second
)

// A VM is the processes of one plan.
type VM struct {
	plan     *plan.Plan
	log      logs.Logger
	journal  *journal.Journal
	floor    atomic.Pointer[floor.Floor]
	wiring   wiring
	files    map[string][]spawn.File
	restarts *rate.Limiter
	clients  *handoffLink
	output   *net.UnixConn
	keeping  sync.WaitGroup // that output
	ports    ports
	lifeline []*os.File
	reserve  reserve

	running   latch // every daemon is ready
	stopping  latch // the guest has been asked to shut down
	ending    latch // nothing more will be started
	ended     latch // every child has exited, and forced is set
	abandoned latch // the command that started the VM has gone
	forced    bool

	spawning sync.Mutex // held while a child starts, so that none slips past the end

	mu          sync.Mutex
	children    map[string]*child.Child
	unready     []string
	cause       error // why the supervisor ended the VM, if it did
	vmmdSaid    string
	silentGuest bool
}

// A latch is done once it has been set.
type latch struct {
	context.Context
	set func()
}

func newLatch() (l latch) {
	l.Context, l.set = context.WithCancel(context.Background())
	return l
}

func (l latch) isSet() bool { return l.Err() != nil }

// New prepares a VM, and starts nothing.
func New(p *plan.Plan) (*VM, error) {
	v := &VM{
		plan: p, wiring: wiring{ends: map[end]*os.File{}, nicAt: map[bool]string{false: hypervisor, true: vmmd}[p.VmmdHasNic]},
		restarts: rate.NewLimiter(rate.Every(restartInterval), restartBurst),
		running:  newLatch(), stopping: newLatch(), ending: newLatch(), ended: newLatch(), abandoned: newLatch(),
		children: map[string]*child.Child{}, unready: slices.Clone(daemons), files: map[string][]spawn.File{},
	}
	for _, program := range p.Programs {
		v.files[program.Role] = child.Inherited(program)
	}
	v.floor.Store(floor.New(p.Floor))
	var journalErr error
	v.log = logs.New(journal.Log(filepath.Join(p.Folder, vmdir.LogName)), "time")
	v.journal, journalErr = journal.Open(*p, v.log)
	if err := errors.Join(journalErr, v.wiring.renew(daemons)); err != nil {
		return nil, err
	}
	clients, clientsErr := v.wiring.own("clients", vmmd)
	ports, portsErr := v.wiring.own("ports", netd)
	output, outputErr := v.wiring.own("output", vmmd)
	if err := errors.Join(clientsErr, portsErr, outputErr); err != nil {
		return nil, err
	}
	v.clients, v.ports.link, v.output = newHandoffLink(v.ending, clients), newHandoffLink(v.ending, ports), output
	r, w, err := os.Pipe()
	v.lifeline = []*os.File{r, w}
	v.files[vmmd] = append(v.files[vmmd], spawn.File{Name: "lifeline", File: r}, spawn.File{Name: "lifeline", File: w})
	return v, err
}

// Start returns when the guest is ready, or when the VM has failed and ended.
func (v *VM) Start() plan.Outcome {
	v.keeping.Go(func() {
		for lines := bufio.NewScanner(v.output); lines.Scan(); {
			_, _ = fmt.Fprintln(journal.File(filepath.Join(v.plan.Folder, vmdir.OutputName)), lines.Text()) // A full disk loses it.
		}
	})
	for _, role := range daemons {
		if err := v.spawn(role, nil); err != nil {
			v.fail(err)
		}
	}
	select {
	case <-v.running.Done():
		if v.plan.PausesOnWriteError {
			go v.keepReserve()
		}
		missing := ""
		for _, c := range v.snapshot() {
			missing = cmp.Or(missing, c.Process.NoNamespaces)
		}
		v.journal.Record(audit.Event{Kind: audit.EventStart, Reason: strings.Trim(missing+"; "+v.plan.NoCgroup, "; ")})
		return plan.Outcome{NoNamespaces: missing}
	case <-time.After(startTimeout):
		v.Kill(fmt.Sprint("it was not ready after ", startTimeout))
	case <-v.ending.Done():
	}
	reason := v.Wait()
	v.mu.Lock()
	defer v.mu.Unlock()
	machine := v.children[hypervisor]
	return plan.Outcome{Error: reason, SilentGuest: v.silentGuest, NamespacesRefused: errors.Is(v.cause, spawn.ErrNamespaces), Violated: machine != nil && machine.Violation.Load() != nil}
}

// Stop asks the guest to shut down.
func (v *VM) Stop() {
	if v.stopping.set(); !v.running.isSet() {
		v.Kill("it was stopped while starting")
	}
	time.AfterFunc(stopTimeout, v.enforceStop)
}

// enforceStop ends the VM, unless a pause has kept its guest from shutting down. vmmd may then begin its own wait again.
func (v *VM) enforceStop() {
	if v.pausedWithin(2 * stopTimeout) {
		time.AfterFunc(stopTimeout, v.enforceStop)
		return
	}
	v.Kill("vmmd did not stop the guest in time, so the stop was forced")
}

// Kill ends the VM at once, for the given reason unless it is ending already.
func (v *VM) Kill(reason string) { v.fail(errors.New(reason)) }

func (v *VM) fail(cause error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if !v.ending.isSet() {
		v.cause = cause
	}
	v.ending.set()
}

// Wait returns why the VM ended, once all its processes have. Call it once, after a Start that worked.
func (v *VM) Wait() string {
	<-v.ending.Done()
	v.spawning.Lock()
	defer v.spawning.Unlock()
	children := v.snapshot()
	for _, c := range children {
		_ = c.Process.Kill()
	}
	for _, c := range children {
		<-c.Exited
	}
	_ = v.output.CloseRead() // What has been sent can still be read.
	v.keeping.Wait()
	reason := v.explain()
	v.journal.Record(audit.Event{Kind: audit.EventStop, Reason: reason, Failed: v.forced && !v.stopping.isSet()})
	v.ended.set()
	return reason
}

// explain picks the likeliest reason for the end, since one death brings on the others.
func (v *VM) explain() string {
	v.mu.Lock()
	defer v.mu.Unlock()
	driver, machine := v.children[vmmd], v.children[hypervisor]
	v.forced = driver == nil || !driver.State.Success()
	switch {
	case machine != nil && machine.Violation.Load() != nil:
		return machine.Fate()
	case v.cause != nil:
		return v.cause.Error()
	case driver == nil:
		return ""
	case v.vmmdSaid == "":
		return driver.Fate()
	case v.forced && machine != nil:
		return v.vmmdSaid + child.Below(machine.Tail)
	}
	return v.vmmdSaid
}

func (v *VM) snapshot() []*child.Child {
	v.mu.Lock()
	defer v.mu.Unlock()
	return slices.Collect(maps.Values(v.children))
}

// Abandon says that the command that started the VM has gone. Only a kept VM that is up runs on.
func (v *VM) Abandon() {
	v.abandoned.set()
	if v.plan.Ephemeral && v.plan.WritesVolume && v.running.isSet() {
		v.Stop()
	} else if v.plan.Ephemeral || !v.running.isSet() {
		v.Kill("the quoll command that started it has ended")
	}
}

// Clean removes what nobody else is left to. Whatever remains, the next command sweeps.
func (v *VM) Clean() {
	_ = os.Remove(filepath.Join(v.plan.Folder, vmdir.SocketName))
	_, err := os.Lstat(filepath.Join(v.plan.Folder, vmdir.DiskName)) // Its owner may have decided to keep it.
	if v.plan.Ephemeral && v.abandoned.isSet() && errors.Is(err, os.ErrNotExist) {
		_ = os.RemoveAll(v.plan.Folder)
	}
}
