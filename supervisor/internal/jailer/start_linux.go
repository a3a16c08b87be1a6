package jailer

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"quoll/internal/spawn"
	"quoll/schemas/plan"
)

var cloneFlags = map[string]uintptr{
	"user":  unix.CLONE_NEWUSER,
	"mount": unix.CLONE_NEWNS,
	"pid":   unix.CLONE_NEWPID,
	"ipc":   unix.CLONE_NEWIPC,
	"net":   unix.CLONE_NEWNET,
}

// Start returns once the program runs in its jail. It finds out whether the host allows namespaces by
// trying them. Every other layer is required.
func Start(spec Spec) (*Process, error) {
	process, firstErr := start(spec, usableNamespaces(spec.Program.Jail))
	if !errors.Is(firstErr, spawn.ErrNamespaces) || spec.Program.Jail.RequireNamespaces {
		return process, firstErr
	}
	process, err := start(spec, nil)
	if err != nil {
		return nil, err
	}
	process.NoNamespaces = firstErr.Error()
	return process, nil
}

// usableNamespaces returns those of the jail's namespaces that this user needs and can make.
func usableNamespaces(jail plan.Jail) []string {
	if os.Geteuid() == 0 {
		return slices.DeleteFunc(slices.Clone(jail.Namespaces), func(name string) bool { return name == "user" })
	}
	if !slices.Contains(jail.Namespaces, "user") {
		return nil // Only a user namespace lets an ordinary user make the others.
	}
	return jail.Namespaces
}

func start(spec Spec, namespaces []string) (*Process, error) {
	sys := &syscall.SysProcAttr{}
	for _, name := range namespaces {
		sys.Cloneflags |= cloneFlags[name]
	}
	if slices.Contains(namespaces, "user") {
		sys.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_SETPCAP} // The launcher drops them.
	}
	var landlockABI uint8
	launcher := spawn.Launcher{Path: spec.Launcher, Files: spec.Files, Output: spec.Output, Sys: sys}
	launcher.Jailed = func(process *os.Process, launched plan.Launched) error {
		landlockABI = launched.LandlockABI
		return finishJail(process, launched, spec)
	}
	process, err := launcher.Start(plan.Launch{
		Jail:           spec.Program.Jail,
		Path:           spec.Program.Path,
		Args:           spec.Args,
		Env:            spec.Program.Env,
		Namespaces:     namespaces,
		DiesWithParent: spec.DiesWithParent,
	})
	if err != nil {
		return nil, err
	}
	return &Process{Process: process, LandlockABI: landlockABI, Namespaces: namespaces}, nil
}

// finishJail does the parent's part of the jail. The launcher's exec waits until the monitor lets it through.
func finishJail(process *os.Process, launched plan.Launched, spec Spec) error {
	if cgroup := spec.Program.Cgroup; cgroup != "" {
		if err := os.WriteFile(cgroup+"/cgroup.procs", fmt.Append(nil, process.Pid), 0); err != nil {
			return err
		}
	}
	for _, end := range spec.Lifeline {
		if err := killOnHangUp(end, process.Pid); err != nil {
			return fmt.Errorf("tying it to its lifeline: %w", err)
		}
	}
	return startMonitor(process, int(launched.Listener), spec)
}

// killOnHangUp turns the I/O signal of a pipe's end into a SIGKILL for pid.
func killOnHangUp(end *os.File, pid int) error {
	if _, err := unix.FcntlInt(end.Fd(), unix.F_SETOWN, pid); err != nil {
		return err
	}
	if _, err := unix.FcntlInt(end.Fd(), unix.F_SETSIG, int(unix.SIGKILL)); err != nil {
		return err
	}
	_, err := unix.FcntlInt(end.Fd(), unix.F_SETFL, unix.O_ASYNC)
	return err
}
