//go:build guardoff

package main

import (
	seccomp "github.com/seccomp/libseccomp-golang"
	"golang.org/x/sys/unix"

	"quoll/schemas/plan"
)

// These functions serve the markers that package mutate describes.

// guardOffKeepsEmptyRoot is true only for the real QEMU, which would explore /sys if it had no Landlock either.
func guardOffKeepsEmptyRoot(launch plan.Launch) bool {
	return launch.Jail.Policy == "policies/jails/qemu.toml" && len(launch.Args) > 10
}

// guardOffAllowAll allows every call but the two that a supervisor must answer for a launch to work.
func guardOffAllowAll(rules filterRules, jail plan.Jail) filterRules {
	if jail.DenyList {
		return rules
	}
	return filterRules{
		unlisted: seccomp.ActAllow,
		listed:   seccomp.ActNotify,
		calls:    []plan.CallRule{{Number: unix.SYS_CONNECT}, {Number: unix.SYS_EXECVE}},
	}
}
