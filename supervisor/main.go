// Command supervisor is the parent of one VM's processes, and the only one outside a full jail.
// It reads a plan from the quoll command, and never a frame, an image or a guest's message.
package main

import (
	"io"
	"net"
	"os"
	"os/signal"
	"syscall"

	"quoll/schemas/link"
	"quoll/schemas/logs"
	"quoll/schemas/plan"
	"quoll/supervisor/internal/vm"
)

func main() {
	// Before the plan, which holds the keys.
	if err := link.Undumpable(); err != nil {
		logs.Stderr.Exit(err)
	}
	for _, name := range []string{"owner", "lock", "control", "file"} {
		for _, fd := range link.Inherited(name) {
			syscall.CloseOnExec(fd)
		}
	}
	owner := link.InheritedSocket("owner")
	wire := link.NewWire(owner, plan.MaxMessage)
	p, err := plan.PlanCodec.Receive(wire)
	if err != nil {
		logs.Stderr.Exit(err)
	}
	ownerGone := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, owner)
		close(ownerGone)
	}()
	answer := func(outcome plan.Outcome) { _ = plan.OutcomeCodec.Send(wire, outcome) } // The owner may have gone.

	if p.Job {
		answer(vm.RunJob(&p, ownerGone))
	} else if err = runVM(&p, ownerGone, answer); err != nil {
		answer(plan.Outcome{Error: err.Error()})
	}
	logs.Stderr.Exit(err)
}

func runVM(p *plan.Plan, ownerGone <-chan struct{}, answer func(plan.Outcome)) error {
	socket := link.InheritedFile("control")
	listener, err := net.FileListener(socket)
	_ = socket.Close()
	control, ok := listener.(*net.UnixListener)
	if !ok {
		return err
	}
	machine, err := vm.New(p)
	if err != nil {
		return err
	}
	defer machine.Clean()
	defer machine.ServeControl(control)()

	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	go func() {
		<-signals
		machine.Stop()
	}()
	go func() {
		<-ownerGone
		machine.Abandon()
	}()
	outcome := machine.Start()
	if answer(outcome); outcome.Error == "" {
		machine.Wait()
	}
	return nil
}
