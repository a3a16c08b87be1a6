package jailer

import (
	"errors"
	"syscall"

	"quoll/internal/spawn"
	"quoll/schemas/plan"
)

// Start returns once the launcher has handed the program to Seatbelt, which runs it under its profile or not at all.
func Start(spec Spec) (*Process, error) {
	program := spec.Program
	if program.Jail.RequireNamespaces || program.Jail.LeastLandlockABI > 0 {
		return nil, errors.New("this machine's limits.toml requires a layer that macOS lacks")
	}
	for _, file := range spec.Files {
		// The NIC needs room for a burst, with more to receive than to send. This fails for what is not a socket.
		_ = syscall.SetsockoptInt(int(file.Fd()), syscall.SOL_SOCKET, syscall.SO_SNDBUF, 1<<20)
		_ = syscall.SetsockoptInt(int(file.Fd()), syscall.SOL_SOCKET, syscall.SO_RCVBUF, 4<<20)
	}
	launcher := spawn.Launcher{Path: spec.Launcher, Files: spec.Files, Output: spec.Output}
	process, err := launcher.Start(plan.Launch{
		Jail: program.Jail,
		Path: program.Path,
		Args: spec.Args,
		Env:  program.Env,
	})
	if err != nil {
		return nil, err
	}
	return &Process{Process: process}, nil
}
