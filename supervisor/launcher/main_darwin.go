// Command launcher becomes sandbox-exec, which takes a Seatbelt profile and becomes the jailed program.
package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"quoll/internal/ipc/link"
	"quoll/internal/spawn"
	"quoll/schemas/plan"
	"quoll/supervisor/internal/seatbelt"
)

// resources turns Linux's numbers for rlimits, which policies use, into this host's.
var resources = map[int32]int{
	1: unix.RLIMIT_FSIZE, 2: unix.RLIMIT_DATA, 3: unix.RLIMIT_STACK, 4: unix.RLIMIT_CORE, 7: unix.RLIMIT_NOFILE, 8: unix.RLIMIT_MEMLOCK,
}

func main() {
	fd, err := unix.FcntlInt(0, unix.F_DUPFD_CLOEXEC, 3)
	if _, notSocket := unix.Getsockname(fd); err != nil || notSocket != nil {
		link.ExitRunByHand()
	}
	wire := link.NewWire(os.NewFile(uintptr(fd), "parent"), spawn.MaxMessage)
	launch, err := plan.LaunchCodec.Receive(wire)
	if err == nil {
		err = become(launch, wire)
	}
	_ = plan.LaunchedCodec.Send(wire, plan.Launched{Error: err.Error()})
	os.Exit(1)
}

// become returns only if it fails.
func become(launch plan.Launch, parent *link.Wire) error {
	command, err := seatbelt.Command(launch, link.PathOf)
	if err = cmp.Or(err, keepOnly(launch.Descriptors), setLimits(launch.Jail.Limits)); err != nil {
		return err
	}
	if !launch.Jail.DenyList {
		unix.Umask(0) // The guest applies its own.
	}
	if err := plan.LaunchedCodec.Send(parent, plan.Launched{}); err != nil {
		return err
	}
	return fmt.Errorf("running %s: %w", command[0], syscall.Exec(command[0], command, launch.Env))
}

// keepOnly has exec close every descriptor but the listed ones, the log, and stdin.
func keepOnly(descriptors []plan.Descriptor) error {
	folder, err := os.Open("/dev/fd")
	if err != nil {
		return err
	}
	defer folder.Close()
	open, listErr := folder.Readdirnames(0)
	for _, name := range open {
		if fd, _ := strconv.Atoi(name); fd > 2 && !slices.ContainsFunc(descriptors, func(d plan.Descriptor) bool { return int(d.Number) == fd }) {
			unix.CloseOnExec(fd)
		}
	}
	null, err := unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	return errors.Join(listErr, err, unix.Dup2(stdinOf(descriptors, null), 0))
}

func setLimits(limits []plan.Limit) error {
	for _, limit := range limits {
		var current syscall.Rlimit
		err := syscall.Getrlimit(resources[limit.Resource], &current)
		if value := min(limit.Value, current.Max); err == nil {
			err = syscall.Setrlimit(resources[limit.Resource], &syscall.Rlimit{Cur: value, Max: value})
		}
		if err != nil {
			return fmt.Errorf("setting rlimit %d: %w", limit.Resource, err)
		}
	}
	return nil
}
