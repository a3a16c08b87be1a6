// Command job is the one-shot fsd, which serves one request of fsdjob.capnp in its jail and exits. Every name and byte
// that it handles may be a guest's choice.
package main

import (
	"fmt"
	"slices"

	"quoll/fsd/internal/checkpoint"
	"quoll/fsd/internal/layer"
	"quoll/fsd/internal/review"
	"quoll/internal/ipc/jobwire"
	"quoll/internal/ipc/link"
	"quoll/internal/kernel"
	"quoll/internal/logs"
	"quoll/schemas/clone"
	"quoll/schemas/fsdjob"
)

func main() { logs.Stderr.Exit(run()) }

func run() error {
	command := link.InheritedFile("command")
	// fsdjob.capnp says which directories each request gets, and in what order.
	dirs := slices.Concat(link.Inherited("folder-ro"), link.Inherited("folder-rw"))
	wire := link.NewWire(command, jobwire.MaxMessage)
	request, err := fsdjob.RequestCodec.Receive(wire)
	if err != nil {
		return err
	}
	switch request.Which {
	case fsdjob.RequestMsg_Which_unpack:
		return unpackBundle(command, dirs[0], *request.Unpack)
	case fsdjob.RequestMsg_Which_checkpoint:
		return checkpoint.Receive(command, dirs[0])
	case fsdjob.RequestMsg_Which_kernel:
		return unpackKernel(command, kernel.MaxPackage)
	case fsdjob.RequestMsg_Which_judge:
		changes, err := receiveChanges(wire, request.Judge.Count)
		if err != nil {
			return err
		}
		return review.ReportProtected(dirs[0], *request.Judge, changes, changeSender(wire))
	default:
		return serveReview(wire, request, dirs)
	}
}

// serveReview serves the requests that get the host's directory and a layer.
func serveReview(wire *link.Wire, request fsdjob.Request, dirs []int) error {
	changes, err := layer.Open(dirs[1], "job")
	if err != nil {
		return err
	}
	defer changes.Close()
	r := review.New(dirs[0], changes, changeSender(wire))
	withSelection := func(selection *fsdjob.Selection, act func([]fsdjob.Change) error) error {
		selected, err := receiveChanges(wire, selection.Count)
		if err != nil {
			return err
		}
		return act(selected)
	}
	switch request.Which {
	case fsdjob.RequestMsg_Which_list:
		return r.List(*request.List)
	case fsdjob.RequestMsg_Which_refs:
		repository, err := r.Refs(*request.Refs)
		if err != nil {
			return err
		}
		return clone.RepositoryCodec.Send(wire, repository)
	case fsdjob.RequestMsg_Which_stage:
		return withSelection(request.Stage, func(selected []fsdjob.Change) error { return r.Stage(dirs[2], selected) })
	case fsdjob.RequestMsg_Which_settle:
		return withSelection(request.Settle, r.MarkApplied)
	case fsdjob.RequestMsg_Which_binary:
		return withSelection(request.Binary, r.BinaryPatches)
	case fsdjob.RequestMsg_Which_discard:
		return withSelection(request.Discard, r.Discard)
	default:
		return fmt.Errorf("unknown request %d", request.Which)
	}
}

func changeSender(wire *link.Wire) func(fsdjob.Change) error {
	return func(change fsdjob.Change) error { return fsdjob.ChangeCodec.Send(wire, change) }
}

func receiveChanges(wire *link.Wire, count uint32) ([]fsdjob.Change, error) {
	var changes []fsdjob.Change
	for range count {
		change, err := fsdjob.ChangeCodec.Receive(wire)
		if err != nil {
			return nil, err
		}
		changes = append(changes, change)
	}
	return changes, nil
}
