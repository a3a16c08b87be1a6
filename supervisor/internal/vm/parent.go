package vm

import (
	"context"
	"fmt"
	"slices"

	"capnproto.org/go/capnp/v3"
	"capnproto.org/go/capnp/v3/pogs"

	"quoll/internal/audit"
	"quoll/internal/journal"
	"quoll/schemas/control"
	"quoll/supervisor/internal/child"
	"quoll/supervisor/internal/floor"
)

// A parent is all that one child can ask of the supervisor. control.capnp describes each call.
type parent struct {
	child *child.Child
	vm    *VM
}

// capability has only the methods of the child's own interface.
func (p parent) capability() capnp.Client {
	switch p.child.Role {
	case vmmd:
		return capnp.Client(control.VmmdParent_ServerToClient(p))
	case netd:
		return capnp.Client(control.NetdFollower_ServerToClient(p))
	case credd:
		return capnp.Client(control.CreddFollower_ServerToClient(p))
	}
	return capnp.Client(control.Parent_ServerToClient(p))
}

func (p parent) Settings(_ context.Context, call control.Parent_settings) error {
	return answer(call.AllocResults, control.Parent_settings_Results_TypeID, struct{ Blob []byte }{p.child.Settings})
}

func (p parent) AwaitChange(ctx context.Context, call control.Follower_awaitChange) error {
	call.Go()
	select {
	case blob := <-p.child.Changes:
		return answer(call.AllocResults, control.Follower_awaitChange_Results_TypeID, struct{ Blob []byte }{blob})
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p parent) Ready(context.Context, control.Parent_ready) error {
	p.vm.mu.Lock()
	defer p.vm.mu.Unlock()
	p.vm.unready = slices.DeleteFunc(p.vm.unready, func(role string) bool { return role == p.child.Role })
	if len(p.vm.unready) == 0 {
		p.vm.running.set()
	}
	return nil
}

func (p parent) Record(_ context.Context, call control.Parent_record) error {
	var args struct{ Event audit.Event }
	if err := pogs.Extract(&args, control.Parent_record_Params_TypeID, capnp.Struct(call.Args())); err != nil {
		return err
	}
	if !slices.Contains(processes[p.child.Role].events, args.Event.Kind) {
		return fmt.Errorf("%s may not record that kind of event", p.child.Role)
	}
	p.vm.journal.RecordFor(p.child.Role, args.Event)
	return nil
}

func (p parent) Resolver(_ context.Context, call control.NetdParent_resolver) error {
	return answer(call.AllocResults, control.NetdParent_resolver_Results_TypeID, struct {
		Servers []string
		Hosts   []byte
	}{p.vm.floor.Load().Resolvers(), floor.Hosts()})
}

func (p parent) SpawnHypervisor(_ context.Context, call control.VmmdParent_spawnHypervisor) error {
	var params struct{ Args []string }
	err := pogs.Extract(&params, control.VmmdParent_spawnHypervisor_Params_TypeID, capnp.Struct(call.Args()))
	if err == nil {
		err = p.vm.spawn(hypervisor, params.Args)
	}
	if err != nil {
		p.vm.fail(err)
	}
	return err
}

func (p parent) AwaitStop(ctx context.Context, call control.VmmdParent_awaitStop) error {
	call.Go()
	select {
	case <-p.vm.stopping.Done():
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p parent) AwaitRoom(ctx context.Context, call control.VmmdParent_awaitRoom) error {
	call.Go()
	return p.vm.awaitRoom(ctx)
}

func (p parent) Ending(_ context.Context, call control.VmmdParent_ending) error {
	reason, err := call.Args().Reason()
	p.vm.mu.Lock()
	defer p.vm.mu.Unlock()
	p.vm.vmmdSaid, p.vm.silentGuest = journal.Cut(reason), call.Args().SilentGuest()
	return err
}

// answer sets a call's results from a plain struct with the same fields.
func answer[R ~capnp.StructKind, T any](alloc func() (R, error), typeID uint64, value T) error {
	results, err := alloc()
	if err != nil {
		return err
	}
	return pogs.Insert(typeID, capnp.Struct(results), &value)
}
