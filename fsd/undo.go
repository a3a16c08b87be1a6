package main

import (
	"quoll/fsd/internal/layer"
	"quoll/fsd/internal/undo"
	"quoll/fsd/internal/vfs"
	"quoll/internal/ipc/jobwire"
	"quoll/internal/ipc/link"
	"quoll/schemas/fsdjob"
	"quoll/schemas/settings"
)

// undoShare serves one Undo of fsdjob.capnp.
func undoShare() error {
	wire := link.NewWire(link.InheritedFile("command"), jobwire.MaxMessage)
	request, err := fsdjob.UndoCodec.Receive(wire)
	if err != nil {
		return err
	}
	// Nothing is hidden, since the guest may have moved a directory with hidden files in it.
	//guard:undo-is-checked false
	isProtected := true
	served := settings.Share{Writable: isProtected, Protect: request.Protect, Unprotect: request.Unprotect}
	rules, err := parseRules(served)
	if err != nil {
		return err
	}
	dirs := inheritedDirs{writable: link.Inherited("share-rw")}
	share := vfs.Share{FD: dirs.next(true), Writable: true, Rules: rules}
	share.Held, err = layer.Open(dirs.next(true), "undo")
	if err != nil {
		return err
	}
	if request.OnlyLists {
		send := func(listing fsdjob.ChangedFiles) error { return fsdjob.ChangedFilesCodec.Send(wire, listing) }
		return undo.List(share, dirs.next(true), int(request.To), send)
	}
	send := func(change fsdjob.Change) error { return fsdjob.ChangeCodec.Send(wire, change) }
	return undo.Run(share, dirs.next(true), request, send)
}
