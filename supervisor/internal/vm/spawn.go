package vm

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"time"

	"quoll/internal/audit"
	schema "quoll/internal/ipc/link"
	"quoll/internal/logs"
	"quoll/schemas/plan"
	"quoll/supervisor/internal/child"
	"quoll/supervisor/internal/jail"
)

func (v *VM) spawn(role string, args []string) error {
	v.spawning.Lock()
	defer v.spawning.Unlock()
	return v.spawnLocked(role, args)
}

func (v *VM) spawnLocked(role string, args []string) error {
	i := slices.IndexFunc(v.plan.Programs, func(p plan.Program) bool { return p.Role == role })
	if i < 0 || v.ending.isSet() || role == hypervisor && v.lifeline == nil {
		return fmt.Errorf("%s cannot be started now", role)
	}
	c := child.New(v.plan, v.plan.Programs[i])
	ends, release := v.wiring.atFork(role)
	defer release()
	spec := jail.Spec{
		Launcher: v.plan.Launcher, Args: args, Files: append(ends, v.files[role]...),
		DiesWithUs: processes[role].diesWithUs, Warden: warden{c, v},
	}
	if role == hypervisor {
		// From here on only vmmd holds the lifeline.
		spec.Lifeline, v.lifeline = v.lifeline, nil
		defer closeAll(spec.Lifeline)
	}
	if err := c.Start(spec, v.log); err != nil {
		return err
	}
	v.log.Info("started", logs.String("process", role), logs.Int("pid", c.Process.Pid))
	v.mu.Lock()
	v.children[role] = c
	v.mu.Unlock()
	if socket, err := v.wiring.own("supervisor", role); err == nil { // The hypervisor has none.
		schema.Serve(socket, parent{c, v}.capability()) // It ends with the child.
	}
	go v.outlive(c)
	return nil
}

// outlive does what the process table says for a child's death.
func (v *VM) outlive(c *child.Child) {
	<-c.Exited
	v.log.Info(c.Fate(), logs.String("process", c.Role))
	if c.Role == hypervisor || c.Role != vmmd && c.State.Success() {
		// A daemon leaves quietly when its peer has gone, and that peer's death says more.
		select {
		case <-v.ending.Done():
		case <-time.After(lastWords):
		}
	}
	switch group := processes[c.Role].restart; {
	case c.Role == vmmd:
		v.ending.set()
	case group == nil || !v.running.isSet():
		v.Kill(c.Fate())
	default:
		if err := v.restart(c, group); err != nil {
			v.fail(err)
		}
	}
}

func (v *VM) restart(dead *child.Child, group []string) error {
	v.spawning.Lock()
	defer v.spawning.Unlock()
	children := v.snapshot()
	if v.ending.isSet() || !slices.Contains(children, dead) {
		return nil // It was restarted with its partner.
	}
	if !v.restarts.Allow() {
		v.Stop()
		v.journal.Record(audit.Event{Kind: audit.EventRestart, Target: dead.Role, Reason: "given up on: " + dead.Fate()})
		return nil
	}
	v.journal.Record(audit.Event{Kind: audit.EventRestart, Target: dead.Role, Reason: dead.Fate()})
	for _, c := range children {
		if slices.Contains(group, c.Role) {
			c.Kill()
		}
	}
	errs := []error{v.wiring.renew(group)}
	for _, role := range group {
		errs = append(errs, v.spawnLocked(role, nil))
	}
	return errors.Join(errs...)
}

// A warden gives a child what its policy's connect rules say, and journals the rest.
type warden struct {
	child *child.Child
	vm    *VM
}

func (w warden) Wire(name string) *os.File {
	return w.vm.wiring.take(w.child.Role, func(l link) bool {
		return l.dialled != "" && (name == l.name || name == l.dialled) && slices.Contains(w.child.Jail.Connects, l.name)
	})
}

func (w warden) Permits(dst netip.AddrPort, udp bool) bool {
	return slices.Contains(w.child.Jail.Connects, "floor") && w.vm.floor.Load().Permits(dst, udp)
}

func (w warden) Refused(target string) {
	reason := "the supervisor refused to connect " + w.child.Role
	w.vm.journal.RecordFor(supervisor, audit.Event{Kind: audit.EventDeny, Target: target, Reason: reason})
}

func (w warden) Violated(call int) {
	w.child.Violated(call)
	w.vm.journal.Record(audit.Event{Kind: audit.EventViolation, Target: w.child.Role, Reason: *w.child.Violation.Load()})
}
