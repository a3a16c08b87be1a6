package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"quoll/cli/selftest/internal/scenario"
)

// initPID is the guest's agent.
const initPID = 1

// freezerOf is a cgroup in which a process does not run. Not even init can refuse that.
func freezerOf(pid int) string { return fmt.Sprint("/sys/fs/cgroup/frozen", pid) }

func await(what string, holds func() bool) error {
	for deadline := time.Now().Add(timeout); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			return errors.New("gave up waiting for " + what)
		}
	}
	return nil
}

// awaitGo returns when the host has no more use for the real agent.
func awaitGo() error {
	return await("the host", func() bool { return os.Remove(scenario.Work+"/"+scenario.SignalGo) == nil })
}

func freeze(pid int) error {
	freezer := freezerOf(pid)
	if err := os.MkdirAll(freezer, 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(freezer+"/cgroup.procs", fmt.Append(nil, pid), 0); err != nil {
		return err
	}
	if err := os.WriteFile(freezer+"/cgroup.freeze", []byte("1"), 0); err != nil {
		return err
	}
	return await("a process to freeze", func() bool {
		events, _ := os.ReadFile(freezer + "/cgroup.events")
		return bytes.Contains(events, []byte("frozen 1"))
	})
}

func thaw(pid int) {
	_ = os.WriteFile(freezerOf(pid)+"/cgroup.freeze", []byte("0"), 0) // If it fails, so does the next attack.
}

// findProcess returns the id of a process that has the argument, or 0.
func findProcess(argument string) (pid int) {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		if args, _ := os.ReadFile(path); bytes.Contains(args, []byte("\x00"+argument+"\x00")) {
			_, _ = fmt.Sscanf(path, "/proc/%d", &pid)
		}
	}
	return pid
}

// stealWire freezes a process, and takes a copy of its serial port or vsock connection.
func stealWire(pid int) (*os.File, error) {
	pidfd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return nil, err
	}
	if err := freeze(pid); err != nil {
		return nil, err
	}
	for number := range 64 {
		target, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", pid, number))
		fd, _ := unix.PidfdGetfd(pidfd, number, 0)
		family, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN)
		if family == unix.AF_VSOCK || strings.HasPrefix(target, "/dev/vport") {
			return os.NewFile(uintptr(fd), "wire"), nil
		}
		_ = unix.Close(fd)
	}
	return nil, fmt.Errorf("process %d has no wire", pid)
}
