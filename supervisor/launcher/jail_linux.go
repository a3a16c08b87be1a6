package main

import (
	"fmt"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"quoll/schemas/plan"
)

// Every step acts on the main thread alone. That is enough: exec ends the other threads, and all
// of the program's descend from this one, in one Landlock domain and under one filter.
func init() { runtime.LockOSThread() }

// hostResource returns its argument, since policies use Linux's numbers for rlimits.
func hostResource(number int32) int { return int(number) }

// jailAndExec returns only if it fails.
func jailAndExec(launch plan.Launch, parent parentLink) error {
	if err := replaceStdin(launch.Descriptors); err != nil {
		return err
	}
	if err := closeOthersOnExec(launch.Descriptors); err != nil {
		return fmt.Errorf("closing descriptors: %w", err)
	}
	var answer plan.Launched
	if !launch.Jail.DenyList {
		abi, err := confine(launch)
		if err != nil {
			return err
		}
		answer.LandlockABI = abi
	}
	if err := setNoNewPrivs(); err != nil {
		return err
	}
	filter, err := compileFilter(launch.Jail)
	if err != nil {
		return fmt.Errorf("compiling %s: %w", launch.Jail.Policy, err)
	}
	// These two come last, since a low limit could get in our own way, and a change of uid clears the signal.
	if err := setLimits(launch.Jail.Limits); err != nil {
		return err
	}
	if launch.DiesWithParent {
		if err := unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0); err != nil {
			return fmt.Errorf("parent-death signal: %w", err)
		}
	}
	return filterAndExec(launch, filter, parent.fd, answer)
}

// confine applies every layer of the jail but seccomp.
func confine(launch plan.Launch) (landlockABI uint8, _ error) {
	ruleset, abi, err := newRuleset(launch)
	if err != nil {
		return 0, err
	}
	unix.Umask(0) // The guest applies its own.
	if err := setUpNamespaces(launch); err != nil {
		return 0, fmt.Errorf("%w: %w", errNamespaces, err)
	}
	if err := dropPrivileges(launch.Jail); err != nil {
		return 0, err
	}
	return abi, enforceRuleset(ruleset)
}

// setUpNamespaces fills the namespaces that the launcher was started in.
func setUpNamespaces(launch plan.Launch) error {
	if slices.Contains(launch.Namespaces, "user") {
		if err := mapOwnIDs(launch.UID, launch.GID); err != nil {
			return err
		}
	}
	//guard:empty-root $ && guardOffKeepsEmptyRoot($1)
	if slices.Contains(launch.Namespaces, "mount") {
		return enterEmptyRoot(launch)
	}
	return nil
}

// closeOthersOnExec has exec close every descriptor but the listed ones, stdin, stdout and stderr.
func closeOthersOnExec(descriptors []plan.Descriptor) error {
	if err := unix.CloseRange(firstExtraFD, 1<<31, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return err
	}
	for _, descriptor := range descriptors {
		if _, err := unix.FcntlInt(uintptr(descriptor.Number), unix.F_SETFD, 0); err != nil {
			return err
		}
	}
	return nil
}
