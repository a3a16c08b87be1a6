// Package cgroup makes the cgroups that bound each jailed process's memory and threads, in case it is taken over.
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
	mountPoint = "/sys/fs/cgroup"

	// namePrefix starts the name of each VM's group, and of each scope that Quoll asks for.
	namePrefix = "quoll-"

	// ownLeaf is where the quoll command and its supervisors go. A cgroup that is divided can hold no process.
	ownLeaf = "quoll"

	// staleAge is the age past which an empty group is not that of a VM that is starting.
	staleAge = 10 * time.Minute
)

// Group is the path of the cgroup that holds one VM's cgroups.
type Group string

// New makes a group for a VM. It finds out by trying whether the host allows that.
func New() (Group, error) {
	path, err := makeGroup()
	if err != nil {
		return "", notAllowed(err)
	}
	return Group(path), nil
}

// Add makes the cgroup for one process, and returns its path.
func (g Group) Add(role string, memoryBytes uint64, tasks uint32) (string, error) {
	path := filepath.Join(string(g), role)
	if err := os.Mkdir(path, 0o755); err != nil {
		return "", notAllowed(err)
	}
	if err := write(path, "memory.max", fmt.Sprint(memoryBytes)); err != nil {
		return "", notAllowed(err)
	}
	if err := write(path, "pids.max", fmt.Sprint(tasks)); err != nil {
		return "", notAllowed(err)
	}
	return path, nil
}

func notAllowed(cause error) error {
	return fmt.Errorf("the host does not allow cgroup limits: %w", cause)
}

func makeGroup() (string, error) {
	parent, err := findParent()
	if err != nil {
		return "", err
	}
	removeStale(parent)
	group, err := os.MkdirTemp(parent, namePrefix)
	if err != nil {
		return "", err
	}
	if err := os.Chmod(group, 0o755); err != nil {
		return "", err
	}
	return group, enableControllers(group)
}

// findParent returns a cgroup in which groups can be made: the caller's own, or else a new scope.
func findParent() (string, error) {
	parent, err := divideOwn()
	if err == nil {
		return parent, nil
	}
	if scopeErr := enterScope(); scopeErr != nil {
		return "", fmt.Errorf("%w, and %w", err, scopeErr)
	}
	return divideOwn()
}

// ownCgroup returns the caller's cgroup, or the one above if the caller has divided that. It is empty if there is none.
func ownCgroup() string {
	memberships, _ := readfile.Regular("/proc/self/cgroup", readfile.MaxSystem) // Without it, there is none.
	_, path, found := strings.Cut("\n"+string(memberships), "\n0::")
	if !found {
		return ""
	}
	return strings.TrimSuffix(filepath.Join(mountPoint, strings.TrimSpace(path)), "/"+ownLeaf)
}

// divideOwn returns the caller's cgroup, ready for groups to be made in it.
func divideOwn() (string, error) {
	own := ownCgroup()
	switch {
	case own == "" || !listsControllers(own, "cgroup.controllers"):
		return "", errors.New("this process has no cgroup v2 with the memory and pids controllers")
	case listsControllers(own, "cgroup.subtree_control"):
		return own, nil
	case !slices.Equal(readWords(own, "cgroup.procs"), []string{strconv.Itoa(os.Getpid())}):
		return "", fmt.Errorf("other processes share %s", own)
	default:
		return own, divide(own)
	}
}

// divide moves a cgroup's processes, which must all be ours, into a leaf, and gives its children controllers.
func divide(group string) error {
	leaf := filepath.Join(group, ownLeaf)
	if err := os.MkdirAll(leaf, 0o755); err != nil {
		return err
	}
	for _, pid := range readWords(group, "cgroup.procs") {
		if err := write(leaf, "cgroup.procs", pid); err != nil && !errors.Is(err, syscall.ESRCH) {
			return err
		}
	}
	return enableControllers(group)
}

// removeStale removes the groups of VMs that have ended. What it cannot list or remove stays for the next time.
func removeStale(parent string) {
	groups, _ := filepath.Glob(filepath.Join(parent, namePrefix+"*"))
	for _, group := range groups {
		info, err := os.Stat(group)
		if err != nil || time.Since(info.ModTime()) < staleAge || isPopulated(group) {
			continue
		}
		leaves, _ := filepath.Glob(filepath.Join(group, "*", "cgroup.procs"))
		for _, leaf := range leaves {
			_ = os.Remove(filepath.Dir(leaf))
		}
		_ = os.Remove(group)
	}
}

func isPopulated(group string) bool {
	events := readWords(group, "cgroup.events")
	i := slices.Index(events, "populated")
	return i >= 0 && i+1 < len(events) && events[i+1] == "1"
}

// listsControllers reports whether one of a cgroup's files names both the controllers that Quoll uses.
func listsControllers(group, file string) bool {
	controllers := readWords(group, file)
	return slices.Contains(controllers, "memory") && slices.Contains(controllers, "pids")
}

func enableControllers(group string) error {
	return write(group, "cgroup.subtree_control", "+memory +pids")
}

func readWords(group, file string) []string {
	data, _ := readfile.Regular(filepath.Join(group, file), readfile.MaxSystem) // A missing file lists nothing.
	return strings.Fields(string(data))
}

func write(group, file, text string) error {
	return os.WriteFile(filepath.Join(group, file), []byte(text), 0)
}
