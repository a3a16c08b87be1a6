// Command job is the one-shot fsd of job.capnp. Every name and byte that it handles may be a guest's choice.
package main

import (
	"errors"
	"slices"

	"quoll/fsd/internal/layer"
	"quoll/schemas/job"
	"quoll/schemas/link"
	"quoll/schemas/logs"
)

func main() { logs.Stderr.Exit(run()) }

func run() error {
	command, folders := link.InheritedFile("command"), slices.Concat(link.Inherited("folder-ro"), link.Inherited("folder-rw"))
	wire := link.NewWire(command, job.MaxMessage)
	request, err := job.RequestCodec.Receive(wire)
	if err != nil {
		return err
	} else if request.Which == job.RequestMsg_Which_unpack {
		return unpack(command, folders[0], *request.Unpack)
	}
	r := review{host: folders[0], tell: func(change job.Change) error { return job.ChangeCodec.Send(wire, change) }}
	if r.layer, err = layer.Open(folders[1], "job"); err != nil {
		return err
	}
	defer r.layer.Close()
	if request.Which == job.RequestMsg_Which_list {
		return r.list(*request.List)
	}
	act, selection := r.apply, request.Apply
	if request.Which == job.RequestMsg_Which_discard {
		act, selection = r.discard, request.Discard
	}
	changes := make([]job.Change, selection.Count)
	for i := range changes {
		if changes[i], err = job.ChangeCodec.Receive(wire); err != nil {
			return err
		}
	}
	return errors.Join(r.each(changes, act), r.layer.Announce())
}
