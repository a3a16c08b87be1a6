package jail

import (
	"errors"
	"syscall"

	"quoll/internal/spawn"
	"quoll/schemas/plan"
)

// Start returns once the launcher has handed the program to Seatbelt, which runs it under its profile or not at all.
func Start(spec Spec) (*Process, error) {
	if j := spec.Program.Jail; j.RequireNamespaces || j.LeastLandlockABI > 0 {
		return nil, errors.New("this machine's limits.toml requires a layer that macOS lacks")
	}
	for _, file := range spec.Files {
		// The NIC needs room for a burst, with more to receive than to send. What is no socket refuses.
		_ = syscall.SetsockoptInt(int(file.Fd()), syscall.SOL_SOCKET, syscall.SO_SNDBUF, 1<<20)
		_ = syscall.SetsockoptInt(int(file.Fd()), syscall.SOL_SOCKET, syscall.SO_RCVBUF, 4<<20)
	}
	launcher := spawn.Launcher{Path: spec.Launcher, Files: spec.Files, Output: spec.Output}
	process, err := launcher.Start(plan.Launch{Jail: spec.Program.Jail, Path: spec.Program.Path, Args: spec.Args, Env: spec.Program.Env})
	return &Process{Process: process}, err
}
