package foreground

import (
	"context"
	"fmt"
	"os"
	"sync"

	"quoll/cli/internal/client"
	"quoll/cli/internal/clone"
	"quoll/cli/internal/config"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/cli/internal/vm"
	"quoll/schemas/control"
)

// A Checkpointer saves the work in a VM's clones while a command runs there.
type Checkpointer struct {
	manager      vm.Manager
	vm           store.VM
	record       store.Record
	stopWatching func()
}

// BeginCheckpoints makes a command's first checkpoint, and goes on making them until Finish is called.
func BeginCheckpoints(ctx context.Context, m vm.Manager, v store.VM, record store.Record) (*Checkpointer, error) {
	err := m.EachClone(ctx, v.Name, record.Settings, func(c *clone.Clone) error {
		if err := c.CheckOut(); err != nil {
			return err
		}
		if err := c.BeginRun(); err != nil && ctx.Err() == nil {
			report.Say(fmt.Sprintf("warning: no checkpoint of %s could be made before this command: %v", v.Name, err))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return &Checkpointer{manager: m, vm: v, record: record, stopWatching: watchClones(m, v, record.Settings)}, nil
}

// watchClones makes checkpoints until stop is called.
func watchClones(m vm.Manager, v store.VM, s config.Spec) (stop func()) {
	host, err := m.CloneHost()
	if err != nil {
		return func() {} // The last checkpoint says why.
	}
	ctx, cancel := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	for _, share := range s.Clones() {
		watching.Go(func() { host.Watch(ctx, v, share) })
	}
	return func() {
		cancel()
		watching.Wait()
	}
}

// Finish makes the last checkpoint, and puts it on its branch. After a VM's last command it looks at every file,
// and if the VM is ephemeral, copies out what no checkpoint holds.
func (c *Checkpointer) Finish(ctx context.Context, isLast bool) error {
	c.stopWatching()
	err := c.manager.EachClone(ctx, c.vm.Name, c.record.Settings, func(repository *clone.Clone) error {
		var err error
		if state := client.Status(c.vm).State; state == control.Running || state == control.Paused {
			err = repository.EndRun(isLast)
		}
		if publishErr := repository.Publish(); ctx.Err() == nil {
			report.Warn(publishErr)
		}
		return err
	})
	if isLast && c.record.Ephemeral {
		c.rescue(ctx, err == nil)
	}
	return err
}

// rescue copies out what would otherwise go with the VM's disk: the nested repositories, or if the last
// checkpoint failed, every clone.
func (c *Checkpointer) rescue(ctx context.Context, isSaved bool) {
	sources, err := c.manager.NestedRepositories(ctx, c.vm.Name, c.record.Settings)
	if !isSaved || err != nil {
		sources = nil
		for _, share := range c.record.Settings.Clones() {
			sources = append(sources, share.Guest)
		}
	}
	if len(sources) == 0 {
		return
	}
	if state := client.Status(c.vm).State; state != control.Running {
		names := report.Escape(report.Names(sources))
		report.Say(fmt.Sprintf("warning: %s could not be copied out of the VM, which is %s", names, state))
		return
	}
	for _, source := range sources {
		name := report.Escape(source)
		dir, err := c.copyOut(ctx, source)
		if err != nil {
			report.Say(fmt.Sprintf("warning: %s could not be copied out of the VM: %v", name, err))
			return
		}
		report.Advise(fmt.Sprintf("%s cannot come home as commits, so there is a copy in %s", name, dir),
			"it is the guest's work, with its git config and hooks")
	}
}

func (c *Checkpointer) copyOut(ctx context.Context, source string) (dir string, _ error) {
	copier, err := c.manager.Copier(c.record.Settings)
	if err != nil {
		return "", err
	}
	copier.VM = c.vm
	dir, err = os.MkdirTemp(c.manager.DataDir(), store.RescuedPrefix+c.vm.Name+"-")
	if err != nil {
		return "", err
	}
	return dir, copier.Out(ctx, source, dir)
}
