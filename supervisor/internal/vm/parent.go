package vm

import (
	"context"
	"fmt"
	"slices"

	"capnproto.org/go/capnp/v3"

	"quoll/schemas/control"
	"quoll/supervisor/internal/floor"
	"quoll/supervisor/internal/journal"
)

// A parent is all that one child can ask of the supervisor. control.capnp describes each call.
type parent struct {
	child *child
	vm    *VM
}

// capability has only the methods of the child's own interface.
func (p parent) capability() capnp.Client {
	switch p.child.program.Role {
	case vmmd:
		return capnp.Client(control.VmmdParent_ServerToClient(p))
	case netd:
		return capnp.Client(control.NetdParent_ServerToClient(p))
	}
	return capnp.Client(control.Parent_ServerToClient(p))
}

func (p parent) Settings(_ context.Context, call control.Parent_settings) error {
	results, err := call.AllocResults()
	if err != nil {
		return err
	}
	return results.SetBlob(p.child.program.Settings)
}

func (p parent) Ready(context.Context, control.Parent_ready) error {
	p.vm.mu.Lock()
	defer p.vm.mu.Unlock()
	p.vm.unready = slices.DeleteFunc(p.vm.unready, func(role string) bool { return role == p.child.program.Role })
	if len(p.vm.unready) == 0 {
		p.vm.running.set()
	}
	return nil
}

func (p parent) Record(_ context.Context, call control.Parent_record) error {
	message, err := call.Args().Event()
	if err != nil {
		return err
	}
	event, err := control.EventCodec.Extract(message)
	if err != nil {
		return err
	}
	role := p.child.program.Role
	if !slices.Contains(processes[role].events, event.Kind) {
		return fmt.Errorf("%s may not record that kind of event", role)
	}
	p.vm.journal.RecordFor(role, event)
	return nil
}

func (p parent) Resolver(_ context.Context, call control.NetdParent_resolver) error {
	results, err := call.AllocResults()
	if err != nil {
		return err
	}
	resolvers := p.vm.floor.Resolvers()
	servers, err := results.NewServers(int32(len(resolvers)))
	if err != nil {
		return err
	}
	for i, resolver := range resolvers {
		if err := servers.Set(i, resolver.String()); err != nil {
			return err
		}
	}
	return results.SetHosts(floor.Hosts())
}

func (p parent) SpawnHypervisor(_ context.Context, call control.VmmdParent_spawnHypervisor) error {
	list, err := call.Args().Args()
	if err != nil {
		return err
	}
	args := make([]string, list.Len())
	for i := range args {
		if args[i], err = list.At(i); err != nil {
			return err
		}
	}
	if err = p.vm.spawn(hypervisor, args); err != nil {
		p.vm.Kill(err.Error())
	}
	return err
}

func (p parent) AwaitStop(ctx context.Context, call control.VmmdParent_awaitStop) error {
	call.Go()
	select {
	case <-p.vm.stopping.c:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p parent) Ending(_ context.Context, call control.VmmdParent_ending) error {
	reason, err := call.Args().Reason()
	p.vm.mu.Lock()
	defer p.vm.mu.Unlock()
	p.vm.vmmdSaid, p.vm.silentGuest = journal.Cut(reason), call.Args().SilentGuest()
	return err
}
