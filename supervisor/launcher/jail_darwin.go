package main

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"quoll/internal/ipc/link"
	"quoll/schemas/plan"
	"quoll/supervisor/internal/seatbelt"
)

var resourcesByLinuxNumber = map[int32]int{
	1: unix.RLIMIT_FSIZE,
	2: unix.RLIMIT_DATA,
	3: unix.RLIMIT_STACK,
	4: unix.RLIMIT_CORE,
	7: unix.RLIMIT_NOFILE,
	8: unix.RLIMIT_MEMLOCK,
}

// hostResource turns Linux's number for an rlimit, which policies use, into this host's.
func hostResource(number int32) int { return resourcesByLinuxNumber[number] }

// jailAndExec returns only if it fails.
func jailAndExec(launch plan.Launch, parent parentLink) error {
	command, err := seatbelt.Command(launch, link.PathOf)
	if err != nil {
		return err
	}
	if err := closeOthersOnExec(launch.Descriptors); err != nil {
		return err
	}
	if err := replaceStdin(launch.Descriptors); err != nil {
		return err
	}
	if err := setLimits(launch.Jail.Limits); err != nil {
		return err
	}
	if !launch.Jail.DenyList {
		unix.Umask(0) // The guest applies its own.
	}
	if err := plan.LaunchedCodec.Send(parent.wire, plan.Launched{}); err != nil {
		return err
	}
	err = syscall.Exec(command[0], command, launch.Env)
	return fmt.Errorf("running %s: %w", command[0], err)
}

// closeOthersOnExec has exec close every descriptor but the listed ones, stdin, stdout and stderr.
func closeOthersOnExec(descriptors []plan.Descriptor) error {
	dir, err := os.Open("/dev/fd")
	if err != nil {
		return err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	if err != nil {
		return err
	}
	for _, name := range names {
		fd, err := strconv.Atoi(name)
		if err != nil || fd < firstExtraFD {
			continue
		}
		if !slices.ContainsFunc(descriptors, func(d plan.Descriptor) bool { return int(d.Number) == fd }) {
			unix.CloseOnExec(fd)
		}
	}
	return nil
}
