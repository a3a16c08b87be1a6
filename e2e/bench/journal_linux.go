package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"quoll/internal/audit"
	"quoll/internal/ipc/controlwire"
	"quoll/internal/ipc/link"
	"quoll/internal/vmdir"
	"quoll/schemas/control"
)

// ageing compares a VM that has a long journal with one that is new, each in a home of its own.
func (b *bench) ageing() error {
	// Of the operations, execs are real commands. The supervisor is asked directly to journal the rest, as `quoll cp`
	// asks it.
	const operations, execs, batch = 67_000, 500, 20
	var homes [2]*bench
	for i := range homes {
		homes[i] = &bench{built: b.built, folder: b.path(fmt.Sprint(i))}
		if err := os.Mkdir(homes[i].folder, 0o755); err != nil {
			return err
		}
		if err := sequence(homes[i].quoll("create", "kept"), homes[i].quoll("start", "kept"))(); err != nil {
			return err
		}
	}
	aged, fresh, command := homes[0], homes[1], []string{"exec", "-n", "kept", "true"}
	both := func(args ...string) comparison {
		return comparison{
			work:  fmt.Sprint(batch, " times ", args[0], ", after ", operations, " operations"),
			ours:  timed(aged.quoll(args...).times(batch)),
			peers: []side{{"a new VM", timed(fresh.quoll(args...).times(batch))}},
		}
	}
	if err := aged.quoll(command...).times(execs)(); err != nil {
		return err
	}
	if err := aged.journal(operations - execs); err != nil {
		return err
	}
	return b.compare(both(command...), both("ls"))
}

func (b *bench) journal(count int) error {
	socket, err := net.Dial("unix", filepath.Join(b.folder, "state/vms/kept", vmdir.SocketName))
	if err != nil {
		return err
	}
	if err := control.GreetingCodec.Send(link.NewWire(socket, controlwire.MaxMessage), control.Greeting{}); err != nil {
		return errors.Join(err, socket.Close())
	}
	conn, ctx := link.Connect(socket), context.Background()
	defer conn.Close()
	supervisor := control.Control(conn.Bootstrap(ctx))
	if err := supervisor.Resolve(ctx); err != nil {
		return err
	}
	addEvent := job(func() error {
		future, release := supervisor.Change(ctx, func(m control.ChangeMsg) error {
			line := control.Line{Kind: audit.EventCopy, Target: "kept:/work/file to /work/file"}
			return control.ChangeCodec.Insert(m, control.Change{Lines: []control.Line{line}})
		})
		defer release()
		_, err := future.Struct()
		return err
	})
	return addEvent.times(count)()
}
