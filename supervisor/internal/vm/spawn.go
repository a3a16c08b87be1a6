package vm

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"quoll/internal/audit"
	"quoll/internal/ipc/link"
	"quoll/internal/logs"
	"quoll/supervisor/internal/child"
	"quoll/supervisor/internal/jailer"
)

const (
	// exitGrace is how long a child's exit waits for another's that explains more. It lets vmmd outlast the
	// hypervisor, to say why the guest ended.
	exitGrace = 2 * time.Second

	// A guest that can crash a daemon at will gets restartBurst restarts, then one each restartInterval.
	// Past that the VM is stopped.
	restartBurst    = 60
	restartInterval = 5 * time.Second
)

// spawn starts a role's program in its jail. Only the hypervisor has args.
func (v *VM) spawn(role string, args []string) error {
	v.spawnMu.Lock()
	defer v.spawnMu.Unlock()
	return v.spawnLocked(role, args)
}

func (v *VM) spawnLocked(role string, args []string) error {
	program := v.program(role)
	isSecondHypervisor := role == hypervisor && v.lifeline == nil
	if program == nil || v.ending.isSet() || isSecondHypervisor {
		return fmt.Errorf("%s cannot be started now", role)
	}
	c := child.New(v.plan, *program)
	sockets, release := v.sockets.takeForSpawn(role)
	defer release()
	spec := jailer.Spec{
		Launcher:       v.plan.Launcher,
		Args:           args,
		Files:          append(sockets, v.files[role]...),
		DiesWithParent: processes[role].diesWithSupervisor,
		Handler:        jailHandler{child: c, vm: v},
	}
	if role == hypervisor {
		// From here on only vmmd holds the lifeline.
		spec.Lifeline = v.lifeline
		v.lifeline = nil
		defer closeAll(spec.Lifeline)
		defer v.hasHypervisor.set()
	}
	if err := c.Start(spec, v.log); err != nil {
		return err
	}
	v.log.Info("started", logs.String("process", role), logs.Int("pid", c.Process.Pid))
	v.mu.Lock()
	v.children[role] = c
	v.mu.Unlock()

	// The hypervisor has no such link. A daemon whose link cannot be served finds it closed, and exits.
	if socket, err := v.sockets.takeOwn("supervisor", role); err == nil {
		link.Serve(socket, parentServer{child: c, vm: v}.capability()) // This ends when the child does.
	}
	go v.awaitExit(c)
	return nil
}

// awaitExit waits for a child to end, and then does what the process table says.
func (v *VM) awaitExit(c *child.Child) {
	<-c.Exited
	v.log.Info(c.ExitReason(), logs.String("process", c.Role))
	if c.Role == vmmd {
		v.ending.set()
		return
	}
	// A daemon exits with success when its peer has gone, and that peer's death says more.
	if c.Role == hypervisor || c.State.Success() {
		select {
		case <-v.ending.Done():
		case <-time.After(exitGrace):
		}
	}
	group := processes[c.Role].restart
	if group == nil || !v.running.isSet() {
		v.kill(errors.New(c.ExitReason()))
		return
	}
	if err := v.restart(c, group); err != nil {
		v.kill(err)
	}
}

// restart replaces every process of the dead child's group, and their links.
func (v *VM) restart(dead *child.Child, group []string) error {
	v.spawnMu.Lock()
	defer v.spawnMu.Unlock()
	restartedWithPartner := v.child(dead.Role) != dead
	if v.ending.isSet() || restartedWithPartner {
		return nil
	}
	event := audit.Event{Kind: audit.EventRestart, Target: dead.Role, Reason: dead.ExitReason()}
	if !v.restarts.Allow() {
		v.Stop()
		event.Reason = "given up on: " + event.Reason
		v.journal.Record(event)
		return nil
	}
	v.journal.Record(event)

	for _, c := range v.listChildren() {
		if slices.Contains(group, c.Role) {
			c.Kill()
		}
	}
	if err := v.sockets.renew(group); err != nil {
		return err
	}
	for _, role := range group {
		if err := v.spawnLocked(role, nil); err != nil {
			return err
		}
	}
	return nil
}
