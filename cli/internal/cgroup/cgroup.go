// Package cgroup makes the cgroups that bound each jailed process's memory and threads.
//
// They are made inside the caller's own cgroup and never beside it, so a VM stays within whatever
// limits its caller has, and ends with its caller's service.
package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"quoll/internal/readfile"
)

// Remedy tells a user how to get a cgroup that Quoll can divide.
const Remedy = "start Quoll in a cgroup of its own, as with `systemd-run --user --scope -p Delegate=yes quoll ...`"

const (
	mount  = "/sys/fs/cgroup"
	prefix = "quoll-"

	// self is where the quoll command and its supervisors go. A cgroup that is divided can hold no process.
	self = "quoll"

	// settled is the age past which an empty group is not that of a VM that is starting.
	settled = 10 * time.Minute
)

// A Group holds one VM's cgroups.
type Group string

func words(path string) []string {
	data, _ := readfile.Regular(path, readfile.MaxSystem) // A file that is missing lists nothing.
	return strings.Fields(string(data))
}

func lists(path string) bool {
	controllers := words(path)
	return slices.Contains(controllers, "memory") && slices.Contains(controllers, "pids")
}

func write(folder, file, text string) error {
	return os.WriteFile(filepath.Join(folder, file), []byte(text), 0)
}

// New finds out by trying whether the host allows a group.
func New() (Group, error) {
	base, err := divide()
	var group string
	if err == nil {
		sweep(base)
		group, err = os.MkdirTemp(base, prefix)
	}
	if err == nil {
		err = errors.Join(os.Chmod(group, 0o755), write(group, "cgroup.subtree_control", "+memory +pids"))
	}
	if err != nil {
		return "", fmt.Errorf("the host does not allow cgroup limits: %w", err)
	}
	return Group(group), nil
}

// divide returns the caller's cgroup, ready for groups to be made in it.
func divide() (string, error) {
	memberships, _ := readfile.Regular("/proc/self/cgroup", readfile.MaxSystem)
	_, own, _ := strings.Cut("\n"+string(memberships), "\n0::")
	base := filepath.Join(mount, strings.TrimSpace(own))
	if filepath.Base(base) == self {
		base = filepath.Dir(base)
	}
	switch pid := strconv.Itoa(os.Getpid()); {
	case own == "" || !lists(filepath.Join(base, "cgroup.controllers")):
		return "", errors.New("this process has no cgroup v2 with the memory and pids controllers")
	case lists(filepath.Join(base, "cgroup.subtree_control")):
		return base, nil
	case !slices.Equal(words(filepath.Join(base, "cgroup.procs")), []string{pid}):
		return "", fmt.Errorf("other processes share %s", base)
	default:
		if err := os.MkdirAll(filepath.Join(base, self), 0o755); err != nil {
			return "", err
		}
		return base, errors.Join(write(filepath.Join(base, self), "cgroup.procs", pid), write(base, "cgroup.subtree_control", "+memory +pids"))
	}
}

// sweep removes the groups of VMs that have ended.
func sweep(base string) {
	groups, _ := filepath.Glob(filepath.Join(base, prefix+"*"))
	for _, group := range groups {
		info, err := os.Stat(group)
		if events := words(filepath.Join(group, "cgroup.events")); err != nil || time.Since(info.ModTime()) < settled ||
			!strings.Contains(strings.Join(events, " "), "populated 0") {
			continue
		}
		leaves, _ := filepath.Glob(filepath.Join(group, "*", "cgroup.procs"))
		for _, leaf := range leaves {
			_ = os.Remove(filepath.Dir(leaf)) // Then the group stays too, for the next sweep.
		}
		_ = os.Remove(group)
	}
}

// Add makes the cgroup for one process, and returns its path.
func (g Group) Add(role string, memoryBytes uint64, tasks uint32) (string, error) {
	path := filepath.Join(string(g), role)
	err := errors.Join(os.Mkdir(path, 0o755), write(path, "memory.max", fmt.Sprint(memoryBytes)), write(path, "pids.max", fmt.Sprint(tasks)))
	if err != nil {
		return "", fmt.Errorf("the host does not allow cgroup limits: %w", err)
	}
	return path, nil
}
