package vm

import (
	"context"
	"fmt"
	"slices"

	"capnproto.org/go/capnp/v3"
	"capnproto.org/go/capnp/v3/pogs"

	"quoll/internal/audit"
	"quoll/internal/journal"
	"quoll/internal/logs"
	"quoll/schemas/control"
	"quoll/supervisor/internal/allowlist"
	"quoll/supervisor/internal/child"
)

// A parentServer is all that one child can ask of the supervisor. control.capnp describes each call.
type parentServer struct {
	child *child.Child
	vm    *VM
}

// capability returns only the methods of the child's own interface.
func (p parentServer) capability() capnp.Client {
	switch p.child.Role {
	case vmmd:
		return capnp.Client(control.VmmdParent_ServerToClient(p))
	case netd:
		return capnp.Client(control.NetdParent_ServerToClient(p))
	case credd:
		return capnp.Client(control.CreddParent_ServerToClient(p))
	default:
		return capnp.Client(control.FsdParent_ServerToClient(p))
	}
}

func (p parentServer) Settings(_ context.Context, call control.Parent_settings) error {
	results, err := call.AllocResults()
	if err != nil {
		return err
	}
	return results.SetBlob(p.child.Settings)
}

func (p parentServer) Ready(context.Context, control.Parent_ready) error {
	p.vm.log.Info("ready", logs.String("process", p.child.Role))
	p.vm.mu.Lock()
	defer p.vm.mu.Unlock()
	p.vm.notReady = slices.DeleteFunc(p.vm.notReady, func(role string) bool { return role == p.child.Role })
	if len(p.vm.notReady) == 0 {
		p.vm.running.set()
	}
	return nil
}

func (p parentServer) Record(_ context.Context, call control.Parent_record) error {
	var params struct{ Event audit.Event }
	if err := pogs.Extract(&params, control.Parent_record_Params_TypeID, capnp.Struct(call.Args())); err != nil {
		return err
	}
	if !slices.Contains(processes[p.child.Role].events, params.Event.Kind) {
		return fmt.Errorf("%s may not record that kind of event", p.child.Role)
	}
	p.vm.journal.RecordFor(p.child.Role, params.Event)
	return nil
}

func (p parentServer) AwaitChange(ctx context.Context, call control.LiveParent_awaitChange) error {
	call.Go()
	select {
	case blob := <-p.child.Changes:
		results, err := call.AllocResults()
		if err != nil {
			return err
		}
		return results.SetBlob(blob)
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p parentServer) Count(_ context.Context, call control.CreddParent_count) error {
	var params struct{ Entries []audit.Usage }
	if err := pogs.Extract(&params, control.CreddParent_count_Params_TypeID, capnp.Struct(call.Args())); err != nil {
		return err
	}
	spent, err := p.vm.ledger.Add(params.Entries)
	if err != nil {
		return err
	}
	return setResults(call.AllocResults, control.CreddParent_count_Results_TypeID, struct{ Spent int64 }{spent})
}

func (p parentServer) Resolver(_ context.Context, call control.NetdParent_resolver) error {
	results := struct {
		Servers []string
		Hosts   []byte
	}{
		Servers: p.vm.allowList.Load().Resolvers(),
		Hosts:   allowlist.HostsFile(),
	}
	return setResults(call.AllocResults, control.NetdParent_resolver_Results_TypeID, results)
}

// SpawnHypervisor ends the VM if it fails.
func (p parentServer) SpawnHypervisor(_ context.Context, call control.VmmdParent_spawnHypervisor) error {
	err := p.spawnHypervisor(call.Args())
	if err != nil {
		p.vm.kill(err)
	}
	return err
}

func (p parentServer) spawnHypervisor(message control.VmmdParent_spawnHypervisor_Params) error {
	var params struct{ Args []string }
	err := pogs.Extract(&params, control.VmmdParent_spawnHypervisor_Params_TypeID, capnp.Struct(message))
	if err != nil {
		return err
	}
	return p.vm.spawn(hypervisor, params.Args)
}

func (p parentServer) AwaitStop(ctx context.Context, call control.VmmdParent_awaitStop) error {
	call.Go()
	select {
	case <-p.vm.stopping.Done():
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p parentServer) AwaitRoom(ctx context.Context, call control.VmmdParent_awaitRoom) error {
	call.Go()
	return p.vm.awaitRoom(ctx)
}

func (p parentServer) Ending(_ context.Context, call control.VmmdParent_ending) error {
	reason, err := call.Args().Reason()
	if err != nil {
		return err
	}
	p.vm.mu.Lock()
	defer p.vm.mu.Unlock()
	p.vm.vmmdReason = journal.Truncate(reason)
	p.vm.silentGuest = call.Args().SilentGuest()
	return nil
}

// setResults sets a call's results from a plain struct with the same fields.
func setResults[R ~capnp.StructKind, T any](alloc func() (R, error), typeID uint64, value T) error {
	results, err := alloc()
	if err != nil {
		return err
	}
	return pogs.Insert(typeID, capnp.Struct(results), &value)
}
