// Command job is the one-shot fsd of job.capnp. Every name and byte that it handles may be a guest's choice.
package main

import (
	"cmp"
	"slices"

	"quoll/fsd/internal/layer"
	"quoll/internal/ipc/jobwire"
	"quoll/internal/ipc/link"
	"quoll/internal/logs"
	"quoll/schemas/clone"
	"quoll/schemas/job"
)

func main() { logs.Stderr.Exit(run()) }

func run() error {
	command, folders := link.InheritedFile("command"), slices.Concat(link.Inherited("folder-ro"), link.Inherited("folder-rw"))
	wire := link.NewWire(command, jobwire.MaxMessage)
	request, err := job.RequestCodec.Receive(wire)
	if err != nil {
		return err
	}
	tell := func(change job.Change) error { return job.ChangeCodec.Send(wire, change) }
	switch request.Which {
	case job.RequestMsg_Which_unpack:
		return unpack(command, folders[0], *request.Unpack)
	case job.RequestMsg_Which_checkpoint:
		return receiveCheckpoint(command, folders[0])
	case job.RequestMsg_Which_kernel:
		return unpackKernel(command)
	case job.RequestMsg_Which_judge:
		changes, err := receiveChanges(wire, request.Judge.Count)
		if err != nil {
			return err
		}
		return judge(folders[0], *request.Judge, changes, tell)
	}
	r := review{host: folders[0], tell: tell}
	if r.layer, err = layer.Open(folders[1], "job"); err != nil {
		return err
	}
	defer r.layer.Close()
	switch request.Which {
	case job.RequestMsg_Which_list:
		return r.list(*request.List)
	case job.RequestMsg_Which_refs:
		repository, err := r.refs(*request.Refs)
		if err != nil {
			return err
		}
		return clone.RepositoryCodec.Send(wire, repository)
	}
	changes, err := receiveChanges(wire, cmp.Or(request.Stage, request.Settle, request.Discard, request.Binary).Count)
	if err != nil {
		return err
	}
	switch request.Which {
	case job.RequestMsg_Which_stage:
		return r.stage(folders[2], changes)
	case job.RequestMsg_Which_settle:
		return r.each(changes, r.settleApplied)
	case job.RequestMsg_Which_binary:
		return r.binaryPatches(changes)
	}
	return r.each(changes, r.discard)
}

func receiveChanges(wire *link.Wire, count uint32) (changes []job.Change, _ error) {
	for range count {
		change, err := job.ChangeCodec.Receive(wire)
		if err != nil {
			return nil, err
		}
		changes = append(changes, change)
	}
	return changes, nil
}
