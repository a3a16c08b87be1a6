// Command fsd serves one VM's shared folders to its guest, which it does not trust.
package main

import (
	"quoll/fsd/internal/share"
	"quoll/schemas/daemon"
	"quoll/schemas/link"
	"quoll/schemas/logs"
	"quoll/schemas/settings"
)

func main() { logs.Stderr.Exit(run()) }

// run outlasts the supervisor, so that a guest that is shutting down can finish its writes.
func run() error {
	supervisor, config, err := daemon.Connect(settings.FsdCodec)
	if err != nil {
		return err
	}
	descriptors := map[bool][]int{false: link.Inherited("share-ro"), true: link.Inherited("share-rw")}
	var roots []share.Root
	for _, writable := range config.Writable {
		roots = append(roots, share.Root{FD: descriptors[writable][0], Writable: writable})
		descriptors[writable] = descriptors[writable][1:]
	}
	server, err := share.NewServer(roots)
	if err != nil {
		return err
	}
	if err := supervisor.Ready(); err != nil {
		return err
	}
	return daemon.UnlessClosed(server.Serve(link.InheritedFile("files")))
}
