// Package boot turns a VM's settings into a plan, and starts a supervisor on it. This is where paths
// become descriptors and secrets' names become values; no other process resolves either.
package boot

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"

	"quoll/cli/internal/cgroup"
	"quoll/cli/internal/config"
	"quoll/cli/internal/limits"
	"quoll/internal/install"
	"quoll/internal/ipc/link"
	"quoll/internal/policy/jail"
	"quoll/internal/spawn"
	"quoll/schemas/plan"
)

// A draft is a plan in the making, and the files that its supervisor is to inherit.
type draft struct {
	plan.Plan
	install  install.Installation
	limits   limits.Limits
	settings config.Spec  // empty for a job
	files    []spawn.File // the supervisor's own
	passed   []spawn.File // its children's, in the order of the programs
	opened   []*os.File   // ours to close
}

func newDraft(i install.Installation, l limits.Limits) *draft {
	return &draft{install: i, limits: l, Plan: plan.Plan{Launcher: i.Program("launcher"), CallNames: jail.CallNames(runtime.GOARCH)}}
}

func (d *draft) close() {
	for _, file := range d.opened {
		_ = file.Close()
	}
}

// limit gives each program a cgroup where the host allows it, and otherwise notes why not.
func (d *draft) limit() error {
	group, missing := cgroup.New()
	for i := 0; missing == nil && i < len(d.Programs); i++ {
		program := &d.Programs[i]
		program.Cgroup, missing = group.Add(program.Role, MemoryOf(program.Role, program.Jail, d.settings), program.Jail.Tasks)
	}
	if missing == nil {
		return nil
	}
	if d.NoCgroup = missing.Error(); d.limits.Requires(limits.Cgroups) {
		return fmt.Errorf("%s requires cgroup limits: %w\nhint: %s", limits.Path, missing, cgroup.Remedy)
	}
	return nil
}

func (d *draft) add(role, path string, settings []byte, files ...spawn.File) error {
	j, err := d.limits.Jail(PolicyOf(role, d.settings.ChosenHypervisor()), path)
	program := plan.Program{Role: role, Path: path, Jail: j, Settings: settings}
	for _, file := range files {
		program.Files = append(program.Files, plan.Descriptor{Name: file.Name})
		d.passed = append(d.passed, spawn.File{Name: "file", File: file.File})
	}
	d.Programs = append(d.Programs, program)
	return err
}

// number tells each program at which of the supervisor's descriptors its files will be.
func (d *draft) number(supervisor plan.Jail) error {
	placed, err := spawn.Place(supervisor, d.passed)
	if err != nil {
		return err
	}
	for _, program := range d.Programs {
		for i := range program.Files {
			program.Files[i].Number, placed = placed[0].Number, placed[1:]
		}
	}
	return nil
}

// A Supervisor is one that this process started.
type Supervisor struct {
	owner   *os.File
	process *os.Process
}

// Detach leaves a kept VM running.
func (s *Supervisor) Detach() { _ = s.owner.Close() }

// End ends a VM that is ephemeral or still starting, and returns when its processes have all gone.
func (s *Supervisor) End() {
	s.Detach()
	_, _ = s.process.Wait() // We are its parent, and the only one to wait.
}

// start runs a supervisor with no environment, in a session of its own, so that neither the
// caller's variables nor its terminal's signals reach it. If the outcome is an error, it has ended.
func (d *draft) start(ctx context.Context, output *os.File) (*Supervisor, plan.Outcome, error) {
	path := d.install.Program(plan.Supervisor)
	if d.Job {
		path = d.install.Program("supervisor-job")
	}
	j, err := d.limits.Jail(plan.Supervisor, path)
	if err == nil {
		d.Digest, err = j.Digest, d.number(j)
	}
	if err != nil {
		return nil, plan.Outcome{}, err
	}
	near, far, err := link.Socketpair(syscall.SOCK_STREAM)
	if err != nil {
		return nil, plan.Outcome{}, err
	}
	s, theirs := &Supervisor{owner: link.Socket(near, "owner")}, os.NewFile(uintptr(far), "owner")
	files := append(append(d.files, spawn.File{Name: "owner", File: theirs}), d.passed...)
	launcher := spawn.Launcher{Path: d.Launcher, Files: files, Output: output, Sys: &syscall.SysProcAttr{Setsid: true}}
	s.process, err = launcher.Start(plan.Launch{Jail: j, Path: path})
	if _ = theirs.Close(); err != nil {
		s.Detach()
		return nil, plan.Outcome{}, fmt.Errorf("cannot start the supervisor: %w", err)
	}
	d.close()

	stop := context.AfterFunc(ctx, s.Detach)
	wire := link.NewWire(s.owner, spawn.MaxMessage)
	var outcome plan.Outcome
	if err = plan.PlanCodec.Send(wire, d.Plan); err == nil {
		outcome, err = plan.OutcomeCodec.Receive(wire)
	}
	switch interrupted := !stop(); {
	case interrupted:
		_ = s.process.Signal(syscall.SIGTERM) // In case the VM came up at this very moment.
		err = context.Cause(ctx)
	case err != nil:
		err = fmt.Errorf("the supervisor died: %w", err)
	case d.limits.Requires(limits.Namespaces) && outcome.NamespacesRefused:
		err = fmt.Errorf("%s\nhint: %s requires them; `quoll doctor` says more", outcome.Error, limits.Path)
	case outcome.Error != "":
		err = errors.New(outcome.Error)
	default:
		return s, outcome, nil
	}
	_, _ = s.process.Wait() // While we are attached, it leaves the VM's folder for another try.
	s.Detach()
	return nil, outcome, err
}
