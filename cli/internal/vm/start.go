package vm

import (
	"context"
	"errors"
	"fmt"

	"quoll/cli/internal/boot"
	"quoll/cli/internal/client"
	"quoll/cli/internal/clone"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/schemas/control"
)

// Start returns when the VM runs, and its clones have the user's newer work. The VM may be running already.
func (m Manager) Start(ctx context.Context, v store.VM, record store.Record) error {
	hadClones := len(m.Clones(v.Name)) > 0
	if err := m.boot(ctx, v, record, true); err != nil {
		return err
	}
	if hadClones {
		m.syncClones(ctx, v.Name, record.Settings)
	}
	return nil
}

// Use starts a VM if it is stopped, and takes a lease that keeps the end of an agent from stopping it. If it has taken
// the lease, it returns that even with an error.
func (m Manager) Use(ctx context.Context, v store.VM, record store.Record) (store.AgentLease, error) {
	lock, err := v.LockUpdate()
	if err != nil {
		return store.AgentLease{}, err
	}
	defer lock.Close()
	const isOnlyForAgents = false
	lease, err := v.TakeAgentLease(isOnlyForAgents)
	if err != nil || v.Supervised() && !v.Preparing() {
		return lease, err
	}
	return lease, m.Start(ctx, v, record)
}

// boot returns when the VM runs and its clones are checked out. If they cannot be, it stops a VM that it started.
func (m Manager) boot(ctx context.Context, v store.VM, record store.Record, runOwnCommand bool) error {
	wasRunning := v.Supervised()
	if err := m.ensureSupervisor(ctx, v, record, runOwnCommand); err != nil {
		return err
	}
	inForce, err := v.RecordInForce()
	if err == nil {
		err = m.EachClone(ctx, v.Name, inForce.Settings, (*clone.Clone).CheckOut)
	}
	if err != nil && !wasRunning {
		_, _ = client.Stop(v, false) // The first failure is the one to report.
	}
	return err
}

func (m Manager) ensureSupervisor(ctx context.Context, v store.VM, record store.Record, runOwnCommand bool) error {
	instance, err := m.Instance(record)
	if err != nil {
		return err
	}
	instance.Idle = !runOwnCommand
	for ctx.Err() == nil {
		switch status := client.Status(v); status.State {
		case control.Running:
			return nil
		case control.Paused:
			return &client.PausedError{VM: v.Name, Reason: status.Reason}
		case client.Unresponsive:
			return errors.New("its supervisor does not answer")
		}
		instance.RunLock, err = v.LockRun(client.StopTimeout)
		if errors.Is(err, store.ErrBusy) {
			continue // Another command is starting or stopping it.
		}
		if err != nil {
			return err
		}
		return m.startSupervisor(ctx, instance)
	}
	return ctx.Err()
}

// startSupervisor hands the run lock over to a supervisor that outlives this process.
func (m Manager) startSupervisor(ctx context.Context, instance boot.Instance) error {
	defer instance.RunLock.Release()
	// The record is read again under the lock. Whoever changes it from now on tells the supervisor.
	var err error
	instance.Record, err = instance.RunLock.Record()
	if err != nil {
		return err
	}
	if err := m.prepareClones(ctx, instance.RunLock, instance.Record); err != nil {
		return err
	}
	supervisor, err := instance.Start(ctx)
	if err != nil {
		return err
	}
	supervisor.Detach()
	return nil
}

// WithGuest runs work while the VM runs. One that is stopped is booted for that, without its own command.
func (m Manager) WithGuest(ctx context.Context, v store.VM, work func() error) error {
	if client.Status(v).State == control.Running {
		return work()
	}
	lock, record, err := LockRecord(v)
	if err != nil {
		return err
	}
	lease, err := v.TakeAgentLease(!v.Supervised())
	if err == nil {
		defer m.ReleaseLease(v, lease)
		err = m.boot(ctx, v, record, false)
	}
	_ = lock.Close() // ReleaseLease takes it again.
	if err != nil {
		return fmt.Errorf("cannot start %s to reach its clone: %w", v.Name, err)
	}
	return work()
}

// ReleaseLease stops a VM that was started for the holders of leases, once the last of them has gone.
func (m Manager) ReleaseLease(v store.VM, lease store.AgentLease) {
	lock, _ := v.LockUpdate() // The VM may have been removed.
	defer lock.Close()
	if lease.Release() {
		report.Warn(m.Stop(v))
	}
}
