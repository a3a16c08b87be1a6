// Package vm runs one VM's processes: it connects, spawns and restarts them, and answers them and
// the quoll command. It trusts its plan, and none of its children.
package vm

import (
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
	"quoll/schemas/control"
	"quoll/schemas/plan"
	"quoll/supervisor/internal/allowlist"
	"quoll/supervisor/internal/child"
)

// These back up vmmd's own, shorter deadlines, in case vmmd is the one that hangs.
const (
	startTimeout = 5 * time.Minute
	stopTimeout  = 45 * time.Second
)

// hypervisorsHeadStart bounds the wait for vmmd to ask for its hypervisor.
const hypervisorsHeadStart = 200 * time.Millisecond

// A VM is the processes of one plan.
//
// Its locks are taken in this order: spawnMu or reserve.mu, and then mu.
type VM struct {
	plan      *plan.Plan
	log       logs.Logger
	journal   *journal.Journal
	ledger    *journal.Ledger
	allowList atomic.Pointer[allowlist.List]
	sockets   *socketTable
	restarts  *rate.Limiter
	reserve   reserve

	// files has, for each role, the open files that every run of that program is given.
	files       map[string][]spawn.File
	sharedFiles []sharedFile

	clients       *handoffLink
	ports         publishedPorts
	output        *net.UnixConn
	storingOutput sync.WaitGroup

	hasHypervisor latch // It has been started.
	running       latch // Every daemon is ready.
	stopping      latch // The guest has been asked to shut down.
	ending        latch // Nothing more will be started.
	ended         latch // Every child has exited, and forced is set.
	abandoned     latch // The command that started the VM has gone.

	// forced says that the guest did not shut down by itself.
	forced bool

	// spawnMu is held while a child starts, so that none starts after the end. It also guards the programs'
	// settings in plan, changes and lifeline.
	spawnMu sync.Mutex
	// changes has, for each role, the changes that lie at the end of its program's settings.
	changes map[string][]control.Change
	// lifeline is the pipe that ties the hypervisor's life to vmmd's. It is nil once the hypervisor has been started.
	lifeline []*os.File

	mu          sync.Mutex
	children    map[string]*child.Child // by role
	notReady    []string                // the daemons that have yet to report that they are serving
	cause       error                   // why the supervisor ended the VM, if it did
	vmmdReason  string                  // why vmmd ended it, in vmmd's own words
	silentGuest bool                    // vmmd says that the guest never spoke
}

// A latch is a flag that is set once, and that can be waited for.
type latch struct {
	context.Context
	set func()
}

func newLatch() latch {
	ctx, cancel := context.WithCancel(context.Background())
	return latch{Context: ctx, set: cancel}
}

func (l latch) isSet() bool { return l.Err() != nil }

// New opens a VM's journal and makes its sockets. It starts nothing.
func New(p *plan.Plan) (*VM, error) {
	v := &VM{
		plan:      p,
		log:       logs.New(journal.Log(filepath.Join(p.Folder, vmdir.LogName)), "time"),
		ledger:    journal.NewLedger(p.Journal, p.ID),
		changes:   map[string][]control.Change{},
		sockets:   newSocketTable(p.VmmdHasNic),
		restarts:  rate.NewLimiter(rate.Every(restartInterval), restartBurst),
		files:     map[string][]spawn.File{},
		running:   newLatch(),
		stopping:  newLatch(),
		ending:    newLatch(),
		ended:     newLatch(),
		abandoned: newLatch(),
		children:  map[string]*child.Child{},
		notReady:  slices.Clone(daemons),

		hasHypervisor: newLatch(),
	}
	for _, program := range p.Programs {
		v.files[program.Role] = child.InheritedFiles(program)
	}
	v.takeSharedFiles()
	v.allowList.Store(allowlist.New(p.Floor))

	var err error
	v.journal, err = journal.Open(*p, v.log)
	if err != nil {
		return nil, err
	}
	if err := v.makeLinks(); err != nil {
		return nil, err
	}
	if err := v.makeLifeline(); err != nil {
		return nil, err
	}
	return v, nil
}

// makeLinks makes the graph's sockets, and takes those of our own ends that last as long as the VM.
func (v *VM) makeLinks() error {
	if err := v.sockets.renew(daemons); err != nil {
		return err
	}
	clients, err := v.sockets.takeOwn("clients", vmmd)
	if err != nil {
		return err
	}
	v.clients = newHandoffLink(v.ending, clients)
	ports, err := v.sockets.takeOwn("ports", netd)
	if err != nil {
		return err
	}
	v.ports.netd = newHandoffLink(v.ending, ports)
	v.output, err = v.sockets.takeOwn("output", vmmd)
	return err
}

func (v *VM) makeLifeline() error {
	reader, writer, err := os.Pipe()
	if err != nil {
		return err
	}
	v.lifeline = []*os.File{reader, writer}
	for _, end := range v.lifeline {
		v.files[vmmd] = append(v.files[vmmd], spawn.File{Name: "lifeline", File: end})
	}
	return nil
}

// Start returns when the guest is ready, or when the VM has failed and ended.
func (v *VM) Start() plan.Outcome {
	v.storingOutput.Go(func() {
		if err := storeOutput(v.output, filepath.Join(v.plan.Folder, vmdir.OutputName)); err != nil {
			v.log.Warn("cannot store the command's output", logs.Err(err))
		}
	})
	for _, role := range daemons {
		if err := v.spawn(role, nil); err != nil {
			v.kill(err)
		}
		if role == vmmd && v.program(hypervisor) != nil {
			v.awaitHypervisor()
		}
	}
	select {
	case <-v.running.Done():
		return v.started()
	case <-time.After(startTimeout):
		v.kill(fmt.Errorf("it was not ready after %s", startTimeout))
	case <-v.ending.Done():
	}

	reason := v.Wait()
	v.mu.Lock()
	defer v.mu.Unlock()
	return plan.Outcome{
		Error:             reason,
		SilentGuest:       v.silentGuest,
		Violated:          v.hypervisorViolation() != "",
		NamespacesRefused: errors.Is(v.cause, spawn.ErrNamespaces),
	}
}

// awaitHypervisor lets the slowest process start first. The other daemons are jailed while it restores the guest.
func (v *VM) awaitHypervisor() {
	select {
	case <-v.hasHypervisor.Done():
	case <-v.ending.Done():
	case <-time.After(hypervisorsHeadStart):
	}
}

// started journals the start, with the layers that the host lacks.
func (v *VM) started() plan.Outcome {
	if v.plan.PausesOnWriteError {
		go v.keepReserve()
	}
	var noNamespaces string
	for _, c := range v.listChildren() {
		noNamespaces = cmp.Or(noNamespaces, c.Process.NoNamespaces)
	}
	missingLayers := strings.Trim(noNamespaces+"; "+v.plan.NoCgroup, "; ")
	v.journal.Record(audit.Event{Kind: audit.EventStart, Reason: missingLayers})
	return plan.Outcome{NoNamespaces: noNamespaces}
}

// Stop asks the guest to shut down, and does not wait.
func (v *VM) Stop() {
	v.stopping.set()
	if !v.running.isSet() {
		v.kill(errors.New("it was stopped while starting"))
	}
	time.AfterFunc(stopTimeout, v.enforceStop)
}

// enforceStop ends the VM, unless a pause has kept its guest from shutting down. After a pause vmmd may
// begin its own wait again, so this allows for two.
func (v *VM) enforceStop() {
	if v.pausedWithin(2 * stopTimeout) {
		time.AfterFunc(stopTimeout, v.enforceStop)
		return
	}
	v.kill(errors.New("vmmd did not stop the guest in time, so the stop was forced"))
}

// kill ends the VM at once. The cause is kept unless the VM is ending already.
func (v *VM) kill(cause error) {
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
	v.spawnMu.Lock()
	defer v.spawnMu.Unlock()
	children := v.listChildren()
	for _, c := range children {
		_ = c.Process.Kill() // It may have ended already.
	}
	for _, c := range children {
		<-c.Exited
	}
	_ = v.output.CloseRead() // What has been sent can still be read. If this fails, the link is closed already.
	v.storingOutput.Wait()

	driver := v.child(vmmd)
	v.forced = driver == nil || !driver.State.Success()
	reason := v.endReason()
	v.journal.Record(audit.Event{Kind: audit.EventStop, Reason: reason, Failed: v.forced && !v.stopping.isSet()})
	v.ended.set()
	return reason
}

// endReason picks the likeliest reason for the end, since one death brings on the others.
func (v *VM) endReason() string {
	v.mu.Lock()
	defer v.mu.Unlock()
	switch {
	case v.hypervisorViolation() != "":
		return v.hypervisorViolation()
	case v.cause != nil:
		return v.cause.Error()
	case v.vmmdReason == "":
		return v.children[vmmd].ExitReason() // With no cause, it was vmmd's exit that ended the VM.
	case v.forced && v.children[hypervisor] != nil:
		return v.vmmdReason + child.Indent(v.children[hypervisor].LastErrors)
	default:
		return v.vmmdReason
	}
}

// hypervisorViolation is empty unless the hypervisor's jail has killed it. Its caller holds v.mu.
func (v *VM) hypervisorViolation() string {
	if c := v.children[hypervisor]; c != nil {
		return c.Violation()
	}
	return ""
}

// child returns the latest run of a role's program, or nil if none has started.
func (v *VM) child(role string) *child.Child {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.children[role]
}

func (v *VM) listChildren() []*child.Child {
	v.mu.Lock()
	defer v.mu.Unlock()
	return slices.Collect(maps.Values(v.children))
}

// program returns the plan's program for a role, or nil if it has none.
func (v *VM) program(role string) *plan.Program {
	for i := range v.plan.Programs {
		if v.plan.Programs[i].Role == role {
			return &v.plan.Programs[i]
		}
	}
	return nil
}

// Abandon says that the command that started the VM has gone. Only a kept VM that is up runs on.
func (v *VM) Abandon() {
	v.abandoned.set()
	switch {
	case v.plan.Ephemeral && v.plan.WritesVolume && v.running.isSet():
		v.Stop()
	case v.plan.Ephemeral || !v.running.isSet():
		v.kill(errors.New("the quoll command that started it has ended"))
	}
}

// Clean removes the control socket, and the directory of an ephemeral VM whose owner has gone.
// It ignores errors, because the next quoll command sweeps up whatever remains.
func (v *VM) Clean() {
	_ = os.Remove(filepath.Join(v.plan.Folder, vmdir.SocketName))
	_, err := os.Lstat(filepath.Join(v.plan.Folder, vmdir.DiskName))
	ownerKeptDisk := !errors.Is(err, os.ErrNotExist)
	if v.plan.Ephemeral && v.abandoned.isSet() && !ownerKeptDisk {
		_ = os.RemoveAll(v.plan.Folder)
	}
}
