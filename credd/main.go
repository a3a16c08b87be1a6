// Command credd ends the guest's TLS for the origins that have a key or HTTP rules, and sets the real key.
// It trusts neither the guest nor netd, and an origin only as far as its certificate goes.
package main

import (
	"quoll/credd/internal/broker"
	"quoll/schemas/daemon"
	"quoll/schemas/intercept"
	"quoll/schemas/link"
	"quoll/schemas/logs"
	"quoll/schemas/mux"
	"quoll/schemas/settings"
)

func main() { logs.Stderr.Exit(run()) }

func run() error {
	// Before the keys arrive.
	if err := link.Undumpable(); err != nil {
		return err
	}
	supervisor, config, err := daemon.Connect(settings.CreddCodec)
	if err != nil {
		return err
	}
	netd := mux.New(link.InheritedSocket("intercept"), mux.Even, intercept.MaxStreams)
	b, err := broker.New(config, netd, supervisor.Record)
	if err != nil {
		return err
	}
	if err := daemon.Follow(supervisor, settings.CreddChangeCodec, b.Change); err != nil {
		return err
	}
	if err := supervisor.Ready(); err != nil {
		return err
	}
	go func() {
		<-supervisor.Gone
		logs.Stderr.Exit(nil)
	}()
	return daemon.UnlessClosed(b.Serve())
}
