// Command credd ends the guest's TLS for the origins that have a key or HTTP rules, and sets the real key.
// It trusts neither the guest nor netd, and an origin only as far as its certificate goes.
package main

import (
	"context"

	"capnproto.org/go/capnp/v3"
	"capnproto.org/go/capnp/v3/pogs"

	"quoll/credd/internal/broker"
	"quoll/credd/internal/memory"
	"quoll/credd/internal/meter"
	"quoll/internal/audit"
	"quoll/internal/ipc/daemon"
	"quoll/internal/ipc/interceptwire"
	"quoll/internal/ipc/link"
	"quoll/internal/ipc/mux"
	"quoll/internal/logs"
	"quoll/schemas/control"
	"quoll/schemas/settings"
)

func main() { logs.Stderr.Exit(run()) }

func run() error {
	// This must come before the keys arrive.
	if err := link.Undumpable(); err != nil {
		return err
	}
	supervisor, config, err := daemon.Connect(settings.CreddCodec)
	if err != nil {
		return err
	}
	budget := memory.ForProcess(func(count int) {
		supervisor.Record(audit.Event{
			Kind:   audit.EventDeny,
			Target: "some stalled connections",
			Reason: "together they held more than credd's budget of memory, so those were closed",
			Count:  uint32(count),
		})
	})
	netd := interceptwire.NewSession(budget.Meter(link.InheritedSocket("intercept")), mux.Even)
	b, err := broker.New(config, netd, budget, recorder(supervisor), ledger(supervisor))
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

// maxUnrecorded bounds the uses of a key that wait for the journal. Past it, answers wait too.
const maxUnrecorded = 64

// recorder lets an answer go while the use of its key is being journalled, since that use is over by then.
func recorder(supervisor *daemon.Supervisor) func(audit.Event) {
	uses := make(chan audit.Event, maxUnrecorded)
	go func() {
		for use := range uses {
			supervisor.Record(use)
		}
	}()
	return func(event audit.Event) {
		if event.Kind == audit.EventSecret {
			uses <- event
		} else {
			supervisor.Record(event)
		}
	}
}

// ledger has the supervisor keep the count of tokens, which must outlast this process.
func ledger(supervisor *daemon.Supervisor) meter.Ledger {
	return func(entries []audit.Usage) (int64, error) {
		setEntries := func(params control.CreddParent_count_Params) error {
			plain := struct{ Entries []audit.Usage }{entries}
			return pogs.Insert(control.CreddParent_count_Params_TypeID, capnp.Struct(params), &plain)
		}
		future, release := control.CreddParent(supervisor.Client).Count(context.Background(), setEntries)
		defer release()
		results, err := future.Struct()
		if err != nil {
			return 0, err
		}
		return results.Spent(), nil
	}
}
