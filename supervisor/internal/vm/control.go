package vm

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"quoll/internal/audit"
	"quoll/internal/spawn"
	"quoll/schemas/control"
	"quoll/supervisor/internal/allowlist"
	"quoll/supervisor/internal/child"
)

const (
	// changeTimeout is how long a daemon has to take a change, and then to put it in force.
	changeTimeout = 10 * time.Second

	// maxSettings keeps a daemon's settings, with every change so far, within the message that its successor gets.
	maxSettings = spawn.MaxMessage / 2

	// maxInSlot is how many changes with one slot are kept. They are a key's values, and credd scrubs former ones too.
	maxInSlot = 8
)

// A controlServer is all that the quoll command can ask of the supervisor. control.capnp describes each call.
type controlServer struct{ vm *VM }

func (s controlServer) Status(_ context.Context, call control.Control_status) error {
	results := struct{ Status control.Status }{s.vm.status()}
	return setResults(call.AllocResults, control.Control_status_Results_TypeID, results)
}

func (v *VM) status() control.Status {
	var status control.Status
	pauseReason := v.pauseReason()
	switch {
	case pauseReason != "" && !v.ending.isSet():
		status = control.Status{State: control.Paused, Reason: pauseReason}
	case v.stopping.isSet() || v.ending.isSet():
		status.State = control.Stopping
	case v.running.isSet():
		status.State = control.Running
	default:
		status.State = control.Starting
	}
	status.Processes = []control.Process{{Role: supervisor, Pid: int32(os.Getpid()), Digest: v.plan.Digest}}
	for _, c := range v.listChildren() {
		status.Processes = append(status.Processes, control.Process{
			Role:        c.Role,
			Pid:         int32(c.Process.Pid),
			Digest:      c.Jail.Digest,
			LandlockABI: c.Process.LandlockABI,
			Namespaces:  c.Process.Namespaces,
			Cgroup:      c.Cgroup,
		})
	}
	return status
}

type stopResults struct{ Forced, Paused bool }

func (s controlServer) Stop(_ context.Context, call control.Control_stop) error {
	call.Go()
	if call.Args().Force() {
		s.vm.stopping.set()
		s.vm.kill(errors.New("the stop was forced"))
	}
	s.vm.Stop()
	return setResults(call.AllocResults, control.Control_stop_Results_TypeID, s.vm.awaitEndOrPause())
}

// awaitEndOrPause returns when the VM has ended, or when its guest is paused and the host still has no room for it.
func (v *VM) awaitEndOrPause() stopResults {
	for {
		select {
		case <-v.ended.Done():
			return stopResults{Forced: v.forced}
		case <-time.After(pausedPollInterval):
		}
		isPaused := !v.ending.isSet() && v.pauseReason() != ""
		if isPaused && v.enforceReserve() < 0 {
			return stopResults{Paused: true}
		}
	}
}

func (s controlServer) Change(_ context.Context, call control.Control_change) error {
	change, err := control.ChangeCodec.Extract(call.Args())
	if err != nil {
		return err
	}
	if change.Role != "" {
		if err := s.vm.changeSettings(change); err != nil {
			return err
		}
	}
	for _, line := range change.Lines {
		s.vm.journal.Record(audit.Event{Kind: line.Kind, Target: line.Target, Reason: line.Reason})
	}
	return nil
}

// changeSettings hands a change to a daemon, and keeps it for that daemon's successors.
func (v *VM) changeSettings(change control.Change) error {
	v.spawnMu.Lock()
	defer v.spawnMu.Unlock()
	daemon := v.child(change.Role)
	program := v.program(change.Role)
	if daemon == nil || len(program.Settings) > maxSettings {
		return errors.New("it can take no more changes")
	}
	if change.Role == netd {
		v.allowList.Store(allowlist.New(change.Floor))
	}
	change.Settings = slices.Clone(change.Settings) // It lies in the call's message.
	program.Settings, v.changes[change.Role] = withChange(program.Settings, v.changes[change.Role], change)
	deliverChange(daemon, change.Settings)
	// The daemon asks again only once that change is in force, so an empty one waits for that.
	deliverChange(daemon, nil)
	return nil
}

// withChange adds a change to a daemon's settings, which end with the earlier ones. If the change's slot is full, the
// oldest in it goes, so that a key can be renewed without end.
func withChange(settings []byte, earlier []control.Change, change control.Change) ([]byte, []control.Change) {
	start := len(settings)
	inSlot := 1
	for i, old := range slices.Backward(earlier) {
		start -= len(old.Settings)
		if old.Slot != "" && old.Slot == change.Slot {
			inSlot++
		}
		if inSlot > maxInSlot {
			settings = slices.Concat(settings[:start], settings[start+len(old.Settings):])
			earlier = slices.Delete(earlier, i, i+1)
			break
		}
	}
	return slices.Concat(settings, change.Settings), append(earlier, change)
}

// deliverChange returns when the daemon has asked for the change, or has ended. One that is too slow is killed.
func deliverChange(daemon *child.Child, blob []byte) {
	select {
	case daemon.Changes <- blob:
	case <-daemon.Exited:
	case <-time.After(changeTimeout):
		daemon.Kill()
	}
}
