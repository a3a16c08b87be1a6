// Command fsd serves one VM's shared folders to its guest, which it does not trust.
package main

import (
	"errors"

	"quoll/fsd/internal/layer"
	"quoll/fsd/internal/protect"
	"quoll/fsd/internal/share"
	"quoll/internal/audit"
	"quoll/internal/ipc/daemon"
	"quoll/internal/ipc/link"
	"quoll/internal/logs"
	"quoll/internal/policy/paths"
	"quoll/schemas/settings"
)

func main() { logs.Stderr.Exit(run()) }

// run outlasts the supervisor, so that a guest that is shutting down can finish its writes.
func run() error {
	supervisor, config, err := daemon.Connect(settings.FsdCodec)
	if err != nil {
		return err
	}
	roots, err := openRoots(config)
	if err != nil {
		return err
	}
	server, err := share.NewServer(roots, func(path, reason string) {
		supervisor.Record(audit.Event{Kind: audit.EventDeny, Target: path, Reason: reason})
	})
	if err != nil {
		return err
	}
	server.LimitMemory()
	server.LimitLayers(config.LayerBytes)
	if len(roots) > 0 {
		if err := server.Watch(); err != nil {
			logs.Stderr.Warn("cannot watch the shares, so they will be slow and wake no watcher", logs.Err(err))
		}
	}
	if err := supervisor.Ready(); err != nil {
		return err
	}
	return daemon.UnlessClosed(server.Serve(link.InheritedFile("files"), config.Mark))
}

func openRoots(config settings.Fsd) (roots []share.Root, _ error) {
	descriptors := map[bool][]int{false: link.Inherited("share-ro"), true: link.Inherited("share-rw")}
	next := func(writable bool) int {
		fd := descriptors[writable][0]
		descriptors[writable] = descriptors[writable][1:]
		return fd
	}
	for _, s := range config.Shares {
		writable := s.Writable
		root := share.Root{FD: next(writable), Writable: writable || s.Layered, Label: s.Label, Rules: protect.Rules{Protect: writable}}
		var errs [5]error
		root.Rules.Hide, errs[0] = paths.ParseGlobs(s.Hide...)
		root.Rules.Unprotect, errs[1] = paths.ParseGlobs(s.Unprotect...)
		root.Rules.ExtraProtected, errs[2] = paths.ParseGlobs(s.Protect...)
		root.Rules.NestedShares, errs[3] = paths.ParseGlobs(s.Inner...)
		if s.Layered {
			root.Layer, errs[4] = layer.Open(next(true), "fsd")
		}
		if err := errors.Join(errs[:]...); err != nil {
			return nil, err
		}
		if s.Layered {
			root.Layer.Temporary = s.Temporary
		}
		roots = append(roots, root)
	}
	return roots, nil
}
