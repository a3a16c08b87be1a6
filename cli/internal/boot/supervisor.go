// Package boot starts a supervisor on what package plan has decided, for a VM or a job, and sends a running VM the
// changes to its settings. This is where paths become descriptors and the names of secrets become values; no other
// process resolves either. It distrusts any path that leads through a directory which a guest can write.
package boot

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"

	"quoll/cli/internal/cgroup"
	"quoll/cli/internal/config"
	"quoll/cli/internal/limits"
	"quoll/cli/internal/plan"
	"quoll/internal/hint"
	"quoll/internal/ipc/link"
	"quoll/internal/spawn"
	planschema "quoll/schemas/plan"
)

// A Supervisor is one that this process started.
type Supervisor struct {
	// owner is our end of the socket on which it got its plan. It ends an ephemeral VM when that closes.
	owner   *os.File
	process *os.Process
}

// Detach leaves a kept VM running.
func (s *Supervisor) Detach() {
	_ = s.owner.Close() // It may be closed already.
}

// End ends a VM that is ephemeral or still starting, and returns when its processes have all gone.
func (s *Supervisor) End() {
	s.Detach()
	s.wait()
}

func (s *Supervisor) wait() {
	_, _ = s.process.Wait() // It cannot fail: we are its parent, and the only one to wait.
}

// A launch is a plan, with the files that its supervisor is to inherit. It must be closed.
type launch struct {
	plan   plan.Plan
	limits limits.Limits

	supervisorFiles []spawn.File
	programFiles    map[string][]spawn.File // by role

	// window is nil until a program has been given it.
	window *os.File

	// owned are the files among those that are ours to close.
	owned []*os.File
}

func newLaunch(planned plan.Plan, l limits.Limits) *launch {
	return &launch{plan: planned, limits: l, programFiles: map[string][]spawn.File{}}
}

// own has a file closed once the supervisor has its own copy, or has failed to start.
func (l *launch) own(file *os.File) *os.File {
	l.owned = append(l.owned, file)
	return file
}

// give has a program inherit a file, under a name in its jail policy.
func (l *launch) give(role, name string, file *os.File) {
	l.programFiles[role] = append(l.programFiles[role], spawn.File{Name: name, File: file})
}

func (l *launch) close() {
	for _, file := range l.owned {
		_ = file.Close() // We wrote nothing through it.
	}
	l.owned = nil
}

// addCgroups gives each program a cgroup where the host allows it, and otherwise notes in the plan why not.
func (l *launch) addCgroups(spec config.Spec) error {
	err := makeCgroups(l.plan.Message.Programs, spec)
	if err == nil {
		return nil
	}
	l.plan.Message.NoCgroup = err.Error()
	if l.limits.Requires(limits.Cgroups) {
		return hint.Wrap(fmt.Errorf("%s requires cgroup limits: %w", limits.Path, err), cgroup.Remedy)
	}
	return nil
}

func makeCgroups(programs []planschema.Program, spec config.Spec) error {
	group, err := cgroup.New()
	if err != nil {
		return err
	}
	for i, program := range programs {
		memory := plan.MemoryOf(program.Role, program.Jail, spec)
		programs[i].Cgroup, err = group.Add(program.Role, memory, program.Jail.Tasks)
		if err != nil {
			return err
		}
	}
	return nil
}

// numberFiles writes into the plan at which of the supervisor's descriptors each program's files will be. It returns
// those files.
func (l *launch) numberFiles() ([]spawn.File, error) {
	programs := l.plan.Message.Programs
	var passed []spawn.File
	for _, program := range programs {
		for _, file := range l.programFiles[program.Role] {
			passed = append(passed, spawn.File{Name: "file", File: file.File})
		}
	}
	placed, err := spawn.Place(l.plan.Supervisor.Jail, passed)
	if err != nil {
		return nil, err
	}
	next := 0
	for i, program := range programs {
		for _, file := range l.programFiles[program.Role] {
			descriptor := planschema.Descriptor{Name: file.Name, Number: placed[next].Number}
			programs[i].Files = append(programs[i].Files, descriptor)
			next++
		}
	}
	return passed, nil
}

// spawnSupervisor runs it with no environment and in a session of its own, so that neither the caller's variables
// nor its terminal's signals reach it.
func (l *launch) spawnSupervisor(output *os.File) (*Supervisor, error) {
	defer l.close()
	passed, err := l.numberFiles()
	if err != nil {
		return nil, err
	}
	near, far, err := link.Socketpair(syscall.SOCK_STREAM)
	if err != nil {
		return nil, err
	}
	supervisor := &Supervisor{owner: link.Socket(near, "owner")}
	owner := spawn.File{Name: "owner", File: l.own(os.NewFile(uintptr(far), "owner"))}
	launcher := spawn.Launcher{
		Path:   l.plan.Message.Launcher,
		Files:  slices.Concat(l.supervisorFiles, []spawn.File{owner}, passed),
		Output: output,
		Sys:    &syscall.SysProcAttr{Setsid: true},
	}
	supervisor.process, err = launcher.Start(l.plan.Supervisor)
	if err != nil {
		supervisor.Detach()
		return nil, fmt.Errorf("cannot start the supervisor: %w", err)
	}
	return supervisor, nil
}

// start returns when the VM is ready or the job has ended. If it returns an error, the supervisor has ended.
func (l *launch) start(ctx context.Context, output *os.File) (*Supervisor, planschema.Outcome, error) {
	supervisor, err := l.spawnSupervisor(output)
	if err != nil {
		return nil, planschema.Outcome{}, err
	}
	stopWatching := context.AfterFunc(ctx, supervisor.Detach)
	outcome, err := supervisor.sendPlan(l.plan.Message)
	interrupted := !stopWatching()
	switch {
	case interrupted:
		_ = supervisor.process.Signal(syscall.SIGTERM) // In case the VM came up at this very moment.
		err = context.Cause(ctx)
	case err != nil:
		err = fmt.Errorf("the supervisor died: %w", err)
	case l.limits.Requires(limits.Namespaces) && outcome.NamespacesRefused:
		err = hint.Wrapf(errors.New(outcome.Error), "%s requires them; `quoll doctor` says more", limits.Path)
	case outcome.Error != "":
		err = errors.New(outcome.Error)
	default:
		return supervisor, outcome, nil
	}
	supervisor.wait() // While we are attached, it leaves the VM's directory for another try.
	supervisor.Detach()
	return nil, outcome, err
}

func (s *Supervisor) sendPlan(message planschema.Plan) (planschema.Outcome, error) {
	wire := link.NewWire(s.owner, spawn.MaxMessage)
	if err := planschema.PlanCodec.Send(wire, message); err != nil {
		return planschema.Outcome{}, err
	}
	return planschema.OutcomeCodec.Receive(wire)
}
