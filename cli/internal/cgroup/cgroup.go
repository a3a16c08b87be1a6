// Package cgroup makes the cgroups that bound each jailed process's memory and threads.
//
// They are made inside the caller's own cgroup, so a VM stays within whatever limits its caller has, and
// ends with its caller's service. A caller in a login or a terminal first asks systemd for a scope of its own.
package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"quoll/internal/readfile"
)

// Remedy tells a user how to get a cgroup that Quoll can divide.
const Remedy = "start Quoll from a login on a host with systemd, or alone in a unit that has Delegate=yes"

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
	if err != nil {
		if scopeErr := enterScope(); scopeErr != nil {
			err = fmt.Errorf("%w, and %w", err, scopeErr)
		} else {
			base, err = divide()
		}
	}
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

// own returns the caller's cgroup, or the one above if the caller has divided that. It is empty if there is none.
func own() string {
	memberships, _ := readfile.Regular("/proc/self/cgroup", readfile.MaxSystem)
	_, path, found := strings.Cut("\n"+string(memberships), "\n0::")
	if !found {
		return ""
	}
	return strings.TrimSuffix(filepath.Join(mount, strings.TrimSpace(path)), "/"+self)
}

// divide returns the caller's cgroup, ready for groups to be made in it.
func divide() (string, error) {
	switch base := own(); {
	case base == "" || !lists(filepath.Join(base, "cgroup.controllers")):
		return "", errors.New("this process has no cgroup v2 with the memory and pids controllers")
	case lists(filepath.Join(base, "cgroup.subtree_control")):
		return base, nil
	case !slices.Equal(words(filepath.Join(base, "cgroup.procs")), []string{strconv.Itoa(os.Getpid())}):
		return "", fmt.Errorf("other processes share %s", base)
	default:
		return base, split(base)
	}
}

// split moves a cgroup's processes, which must all be ours, into a leaf, and gives its children controllers.
func split(base string) error {
	leaf := filepath.Join(base, self)
	if err := os.MkdirAll(leaf, 0o755); err != nil {
		return err
	}
	for _, pid := range words(filepath.Join(base, "cgroup.procs")) {
		if err := write(leaf, "cgroup.procs", pid); err != nil && !errors.Is(err, syscall.ESRCH) {
			return err
		}
	}
	return write(base, "cgroup.subtree_control", "+memory +pids")
}

// sweep removes the groups of VMs that have ended.
func sweep(base string) {
	groups, _ := filepath.Glob(filepath.Join(base, prefix+"*"))
	for _, group := range groups {
		info, err := os.Stat(group)
		if err != nil || time.Since(info.ModTime()) < settled || populated(group) {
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
