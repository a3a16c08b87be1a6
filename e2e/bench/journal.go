package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"

	"quoll/schemas/control"
	"quoll/schemas/link"
)

const (
	// operations is how many the aged VM has behind it. Of those, execs are real commands. The
	// supervisor is asked directly to journal the rest, as `quoll cp` asks it.
	operations, execs = 67_000, 1_000
	// batch makes a short command long enough to time.
	batch = 40
)

// ageing compares a VM that has a long journal with one that is new, each in a home of its own.
func (b *bench) ageing(rounds int) error {
	var homes [2]*bench
	for i := range homes {
		homes[i] = &bench{prefix: b.prefix, folder: filepath.Join(b.folder, fmt.Sprint(i))}
		defer func() { _ = homes[i].quoll("rm", "-f", "kept")() }() // Its folder goes in any case.
		if err := cmp.Or(homes[i].quoll("create", "kept")(), homes[i].quoll("start", "kept")()); err != nil {
			return err
		}
	}
	aged, fresh := homes[0], homes[1]
	command := []string{"exec", "-n", "kept", "true"}
	if err := cmp.Or(repeat(execs, aged.quoll(command...))(), aged.journal(operations-execs)); err != nil {
		return err
	}
	both := func(work string, args ...string) contest {
		return contest{fmt.Sprint(batch, " times ", work, ", after ", operations, " operations"), "a new VM", repeat(batch, aged.quoll(args...)), repeat(batch, fresh.quoll(args...)), nil}
	}
	stopped := both("ls of a stopped VM", "ls")
	stopped.prepare = func() error { return cmp.Or(aged.quoll("stop", "kept")(), fresh.quoll("stop", "kept")()) }
	return report(b.accel, rounds, both("exec", command...), both("ls", "ls"), stopped)
}

func repeat(count int, work func() error) func() error {
	return func() (err error) {
		for i := 0; i < count && err == nil; i++ {
			err = work()
		}
		return err
	}
}

func (b *bench) journal(count int) error {
	socket, err := net.Dial("unix", filepath.Join(b.folder, "state/vms/kept", control.SocketName))
	if err != nil {
		return err
	}
	if err := control.GreetingCodec.Send(link.NewWire(socket, control.MaxGreeting), control.Greeting{}); err != nil {
		return errors.Join(err, socket.Close())
	}
	conn, ctx := link.Connect(socket), context.Background()
	defer conn.Close()
	supervisor := control.Changer(conn.Bootstrap(ctx))
	return cmp.Or(supervisor.Resolve(ctx), repeat(count, func() error {
		future, release := supervisor.Change(ctx, func(m control.ChangeMsg) error {
			return control.ChangeCodec.Insert(m, control.Change{Kind: control.EventCopy, Target: "kept:/work/file to /work/file"})
		})
		defer release()
		_, err := future.Struct()
		return err
	})())
}
