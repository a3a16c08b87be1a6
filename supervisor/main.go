// Command supervisor is the parent of one VM's processes, and the only one outside a full jail.
// It reads a plan from the quoll command, and never a frame, an image or a guest's message.
package main

import (
	"context"
	"io"
	"net"
	"os/signal"
	"syscall"

	"quoll/internal/ipc/link"
	"quoll/internal/logs"
	"quoll/internal/spawn"
	"quoll/internal/vmdir"
	"quoll/schemas/plan"
	"quoll/supervisor/internal/vm"
)

func main() {
	// Before the plan, which holds the keys.
	if err := link.Undumpable(); err != nil {
		logs.Stderr.Exit(err)
	}
	for _, name := range []string{"owner", "lock", "control", "file", "port"} {
		for _, fd := range link.Inherited(name) {
			syscall.CloseOnExec(fd)
		}
	}
	owner := link.InheritedSocket("owner")
	wire := link.NewWire(owner, spawn.MaxMessage)
	p, err := plan.PlanCodec.Receive(wire)
	if err != nil {
		logs.Stderr.Exit(err)
	}
	ownerGone, gone := context.WithCancel(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, owner)
		gone()
	}()
	answer := func(outcome plan.Outcome) { _ = plan.OutcomeCodec.Send(wire, outcome) } // The owner may have gone.
	if err = runVM(ownerGone, &p, answer); err != nil {
		answer(plan.Outcome{Error: err.Error()})
	}
	logs.Stderr.Exit(err)
}

func runVM(ownerGone context.Context, p *plan.Plan, answer func(plan.Outcome)) error {
	socket := link.InheritedFile("control")
	listener, err := net.FileListener(socket)
	_ = socket.Close()
	clients, ok := listener.(*net.UnixListener)
	if !ok {
		return err
	}
	pidLock, _ := syscall.Open(p.Folder+"/"+vmdir.PidLockName, syscall.O_RDWR|syscall.O_CREAT|syscall.O_CLOEXEC, 0o600)
	_ = syscall.FcntlFlock(uintptr(pidLock), syscall.F_SETLK, &syscall.Flock_t{Type: syscall.F_WRLCK}) // It serves only if we are frozen.
	machine, err := vm.New(p)
	if err != nil {
		return err
	}
	defer machine.Clean()
	defer machine.ServeControl(clients)()
	machine.Publish(link.Inherited("port"))

	signalled, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP) // For good.
	context.AfterFunc(signalled, machine.Stop)
	context.AfterFunc(ownerGone, machine.Abandon)
	outcome := machine.Start()
	if answer(outcome); outcome.Error == "" {
		machine.Wait()
	}
	return nil
}
