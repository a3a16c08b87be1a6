package jail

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
	"user": unix.CLONE_NEWUSER, "mount": unix.CLONE_NEWNS, "pid": unix.CLONE_NEWPID,
	"ipc": unix.CLONE_NEWIPC, "net": unix.CLONE_NEWNET,
}

// Start returns once the program runs in its jail. Whether the host allows namespaces is found by
// trying them; every other layer is required.
func Start(spec Spec) (*Process, error) {
	namespaces := slices.Clone(spec.Program.Jail.Namespaces)
	if os.Geteuid() == 0 {
		namespaces = slices.DeleteFunc(namespaces, func(name string) bool { return name == "user" })
	} else if !slices.Contains(namespaces, "user") {
		namespaces = nil // Only a user namespace lets us make the others.
	}
	process, err := start(spec, namespaces)
	if errors.Is(err, spawn.ErrNamespaces) && !spec.Program.Jail.RequireNamespaces {
		why := err.Error()
		if process, err = start(spec, nil); err == nil {
			process.NoNamespaces = why
		}
	}
	return process, err
}

func start(spec Spec, namespaces []string) (*Process, error) {
	sys := &syscall.SysProcAttr{}
	for _, name := range namespaces {
		sys.Cloneflags |= cloneFlags[name]
	}
	if slices.Contains(namespaces, "user") {
		sys.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_SETPCAP} // The launcher drops them.
	}
	jailed := &Process{Namespaces: namespaces}
	launcher := spawn.Launcher{Path: spec.Launcher, Files: spec.Files, Output: spec.Output, Sys: sys}
	launcher.Jailed = func(process *os.Process, answer plan.Launched) error {
		jailed.LandlockABI = answer.LandlockABI
		if cgroup := spec.Program.Cgroup; cgroup != "" {
			if err := os.WriteFile(cgroup+"/cgroup.procs", fmt.Append(nil, process.Pid), 0); err != nil {
				return err
			}
		}
		for _, end := range spec.Lifeline {
			if err := arm(end, process.Pid); err != nil {
				return fmt.Errorf("tying it to its lifeline: %w", err)
			}
		}
		return supervise(process, int(answer.Listener), spec)
	}
	var err error
	jailed.Process, err = launcher.Start(plan.Launch{
		Jail: spec.Program.Jail, Path: spec.Program.Path, Args: spec.Args, Env: spec.Program.Env, Namespaces: namespaces, DiesWithParent: spec.DiesWithUs,
	})
	return jailed, err
}

// arm turns the pipe end's I/O signal into a SIGKILL for pid.
func arm(end *os.File, pid int) error {
	_, owner := unix.FcntlInt(end.Fd(), unix.F_SETOWN, pid)
	_, signal := unix.FcntlInt(end.Fd(), unix.F_SETSIG, int(unix.SIGKILL))
	_, async := unix.FcntlInt(end.Fd(), unix.F_SETFL, unix.O_ASYNC)
	return errors.Join(owner, signal, async)
}
