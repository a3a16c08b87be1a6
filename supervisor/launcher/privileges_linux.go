package main

import (
	"fmt"

	"golang.org/x/sys/unix"

	"quoll/schemas/plan"
)

// nobody is the uid and gid that own no file.
const nobody = 65534

func dropPrivileges(jail plan.Jail) error {
	// The loop ends past the last capability, or at once for a user who may not do this. no_new_privs covers that case.
	for capability := uintptr(0); ; capability++ {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); err != nil {
			break
		}
	}
	if jail.DropRoot && unix.Geteuid() == 0 {
		if err := becomeNobody(deviceGroups(jail)); err != nil {
			return fmt.Errorf("changing from root to uid %d: %w; run Quoll as an ordinary user", nobody, err)
		}
	}
	var none [2]unix.CapUserData
	if err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]); err != nil {
		return fmt.Errorf("dropping capabilities: %w", err)
	}
	return nil
}

func becomeNobody(groups []int) error {
	if err := unix.Setgroups(groups); err != nil {
		return err
	}
	if err := unix.Setresgid(nobody, nobody, nobody); err != nil {
		return err
	}
	return unix.Setresuid(nobody, nobody, nobody)
}

// deviceGroups returns the groups, other than root's, through which the granted devices can be opened.
func deviceGroups(jail plan.Jail) []int {
	var groups []int
	for _, rule := range jail.Paths {
		var stat unix.Stat_t
		if rule.Access == plan.Access_device && unix.Stat(rule.Path, &stat) == nil && stat.Gid != 0 {
			groups = append(groups, int(stat.Gid))
		}
	}
	return groups
}

func setNoNewPrivs() error {
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("no_new_privs: %w", err)
	}
	return nil
}
