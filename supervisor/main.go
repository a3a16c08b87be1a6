// Command supervisor is the parent of one VM's processes, and the only one outside a full jail.
// It reads a plan from the quoll command, and never a frame, an image or a guest's message.
package main

import (
	"context"
	"errors"
	"io"
	"net"
	"os/signal"
	"path/filepath"
	"syscall"

	"quoll/internal/ipc/link"
	"quoll/internal/logs"
	"quoll/internal/spawn"
	"quoll/internal/vmdir"
	"quoll/schemas/plan"
	"quoll/supervisor/internal/vm"
)

func main() { logs.Stderr.Exit(run()) }

func run() error {
	// This comes before the plan is read, because the plan holds the keys.
	if err := link.Undumpable(); err != nil {
		return err
	}
	for _, name := range []string{"owner", "lock", "control", "file", "port"} {
		for _, fd := range link.Inherited(name) {
			syscall.CloseOnExec(fd)
		}
	}

	// The owner is the quoll command that started this process.
	owner := link.InheritedSocket("owner")
	wire := link.NewWire(owner, spawn.MaxMessage)
	vmPlan, err := plan.PlanCodec.Receive(wire)
	if err != nil {
		return err
	}
	ownerGone, markOwnerGone := context.WithCancel(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, owner) // However the socket ends, the owner has gone.
		markOwnerGone()
	}()
	report := func(outcome plan.Outcome) {
		_ = plan.OutcomeCodec.Send(wire, outcome) // The owner may have gone.
	}

	if err := superviseVM(ownerGone, &vmPlan, report); err != nil {
		report(plan.Outcome{Error: err.Error()})
		return err
	}
	return nil
}

// superviseVM returns when the VM has ended. Unless it fails, it has called report with the outcome of the start.
func superviseVM(ownerGone context.Context, vmPlan *plan.Plan, report func(plan.Outcome)) error {
	listener, err := controlListener()
	if err != nil {
		return err
	}
	holdPIDLock(vmPlan.Folder)
	supervised, err := vm.New(vmPlan)
	if err != nil {
		return err
	}
	defer supervised.Clean()
	stopServing := supervised.ServeControl(listener)
	defer stopServing()
	supervised.ServeHandoffs(link.Inherited("port"))

	// The handlers are never removed, so a second signal cannot end this process while the guest shuts down.
	signalled, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	context.AfterFunc(signalled, supervised.Stop)
	context.AfterFunc(ownerGone, supervised.Abandon)

	outcome := supervised.Start()
	report(outcome)
	if outcome.Error == "" {
		supervised.Wait()
	}
	return nil
}

func controlListener() (*net.UnixListener, error) {
	socket := link.InheritedFile("control")
	defer socket.Close()
	listener, err := net.FileListener(socket)
	if err != nil {
		return nil, err
	}
	unixListener, ok := listener.(*net.UnixListener)
	if !ok {
		return nil, errors.New("the control socket is not a Unix socket")
	}
	return unixListener, nil
}

// holdPIDLock takes the lock by which `quoll stop -f` finds this process when it is frozen. Nothing else
// needs the lock, so the VM runs without it if this fails.
func holdPIDLock(dir string) {
	const flags = syscall.O_RDWR | syscall.O_CREAT | syscall.O_CLOEXEC
	fd, err := syscall.Open(filepath.Join(dir, vmdir.PidLockName), flags, 0o600)
	if err != nil {
		return
	}
	_ = syscall.FcntlFlock(uintptr(fd), syscall.F_SETLK, &syscall.Flock_t{Type: syscall.F_WRLCK})
}
