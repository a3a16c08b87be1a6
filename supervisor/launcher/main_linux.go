// Command launcher puts itself in a jail and becomes the jailed program.
//
// Every step acts on the main thread alone. That is enough: exec ends the other threads, and all
// of the program's descend from this one, in one Landlock domain and under one filter.
package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"quoll/internal/ipc/link"
	"quoll/internal/spawn"
	"quoll/schemas/plan"
)

func init() { runtime.LockOSThread() }

// errNamespaces marks the failures after which a launch without namespaces may work.
var errNamespaces = errors.New("cannot use namespaces")

func main() {
	fd, err := unix.FcntlInt(0, unix.F_DUPFD_CLOEXEC, 3)
	if _, notSocket := unix.Getsockname(fd); err != nil || notSocket != nil {
		link.ExitRunByHand()
	}
	wire := link.NewWire(os.NewFile(uintptr(fd), "parent"), spawn.MaxMessage)
	launch, err := plan.LaunchCodec.Receive(wire)
	if err == nil {
		err = become(launch, fd)
	}
	_ = plan.LaunchedCodec.Send(wire, plan.Launched{Error: err.Error(), NamespacesFailed: errors.Is(err, errNamespaces)})
	os.Exit(1)
}

// become returns only if it fails.
func become(launch plan.Launch, parent int) error {
	if err := keepOnly(launch.Descriptors); err != nil {
		return err
	}
	var answer plan.Launched
	if !launch.Jail.DenyList {
		var err error
		if answer.LandlockABI, err = confine(launch); err != nil {
			return err
		}
	}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("no_new_privs: %w", err)
	}
	filter, err := compile(launch.Jail)
	if err != nil {
		return fmt.Errorf("compiling %s: %w", launch.Jail.Policy, err)
	}
	// Last, since a low limit could get in our own way and a change of uid clears the signal.
	if err := setLimits(launch.Jail.Limits); err != nil {
		return err
	}
	if launch.DiesWithParent {
		if err := unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0); err != nil {
			return fmt.Errorf("parent-death signal: %w", err)
		}
	}
	return filterAndExec(launch, filter, parent, answer)
}

func confine(launch plan.Launch) (landlockABI uint8, err error) {
	ruleset, abi, err := newRuleset(launch)
	if err != nil {
		return 0, err
	}
	unix.Umask(0) // The guest applies its own.
	if slices.Contains(launch.Namespaces, "user") {
		err = mapOwnIDs(launch.UID, launch.GID)
	}
	if err == nil && slices.Contains(launch.Namespaces, "mount") {
		err = enterEmptyRoot(launch)
	}
	if err != nil {
		return 0, fmt.Errorf("%w: %w", errNamespaces, err)
	}
	if err := dropPrivileges(launch.Jail); err != nil {
		return 0, err
	}
	return abi, restrict(ruleset)
}

// keepOnly has exec close every descriptor but the listed ones, the log, and stdin.
func keepOnly(descriptors []plan.Descriptor) error {
	null, err := unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("opening %s: %w", os.DevNull, err)
	}
	errs := []error{unix.Dup3(stdinOf(descriptors, null), 0, 0), unix.CloseRange(3, 1<<31, unix.CLOSE_RANGE_CLOEXEC)}
	for _, d := range descriptors {
		_, err := unix.FcntlInt(uintptr(d.Number), unix.F_SETFD, 0)
		errs = append(errs, err)
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("closing descriptors: %w", err)
	}
	return nil
}

func setLimits(limits []plan.Limit) error {
	for _, limit := range limits {
		var current unix.Rlimit
		err := unix.Prlimit(0, int(limit.Resource), nil, &current)
		if value := min(limit.Value, current.Max); err == nil {
			err = unix.Prlimit(0, int(limit.Resource), &unix.Rlimit{Cur: value, Max: value}, nil)
		}
		if err != nil {
			return fmt.Errorf("setting rlimit %d: %w", limit.Resource, err)
		}
	}
	return nil
}
