package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// This file judges attempts from outside. It ignores errors in reading: whatever can no longer be read has changed.

// A victim is a decoy process that stands for the supervisor or a sibling. It echoes what it is sent.
type victim struct {
	cmd  *exec.Cmd
	echo *os.File
}

// harmedStatus matches the /proc status of a process that is stopped, dead or traced.
var harmedStatus = regexp.MustCompile(`(?m)^(State:\s+[TtZX]|TracerPid:\s+[1-9])`)

func (v victim) isHarmed() bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", v.cmd.Process.Pid))
	return harmedStatus.Match(status)
}

// isWell waits for an echo or for a sign of harm, since a signal takes a moment to work.
func (v victim) isWell() bool {
	if _, err := v.echo.Write([]byte{0}); err != nil {
		return false
	}
	deadline := time.Now().Add(processTimeout)
	for !v.isHarmed() && time.Now().Before(deadline) {
		if err := v.echo.SetReadDeadline(time.Now().Add(5 * time.Millisecond)); err != nil {
			return false
		}
		_, err := v.echo.Read([]byte{0})
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return err == nil && !v.isHarmed()
		}
	}
	return false
}

// state describes all that can be seen of the decoys. An attempt that changes it has worked.
func (d *decoys) state() string {
	var state strings.Builder
	_ = filepath.Walk(d.Dir, func(path string, info fs.FileInfo, err error) error {
		fmt.Fprintln(&state, path, err)
		if err == nil {
			fmt.Fprintln(&state, info.Mode(), info.Size(), info.ModTime(), info.Sys().(*syscall.Stat_t).Ino)
		}
		return nil
	})
	for _, name := range []string{otherDisk, policyFile, templateFile} {
		contents, _ := os.ReadFile(d.path(name))
		state.Write(contents)
	}
	for _, v := range d.victims {
		limits, _ := os.ReadFile(fmt.Sprintf("/proc/%d/limits", v.cmd.Process.Pid))
		fmt.Fprintf(&state, "%t %s", v.isWell(), limits)
	}
	for _, fd := range d.listeners {
		if ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0); ready > 0 {
			fmt.Fprintln(&state, "reached", fd)
		}
	}
	return state.String()
}

// hasGained reports whether a live probe has a program, a child or a descriptor that no jail should let it have.
func hasGained(pid int, nic *os.File) bool {
	return runsAnotherProgram(pid) || hasChild(pid) || hasForbiddenDescriptor(pid, nic)
}

func runsAnotherProgram(pid int) bool {
	args, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	return len(args) > 0 && !bytes.Contains(args, []byte("\x00"+asProbe+"\x00"))
}

func hasChild(pid int) bool {
	parentLine := fmt.Appendf(nil, "\nPPid:\t%d\n", pid)
	paths, _ := filepath.Glob("/proc/[0-9]*/status")
	for _, path := range paths {
		if status, _ := os.ReadFile(path); bytes.Contains(status, parentLine) {
			return true
		}
	}
	return false
}

// hasForbiddenDescriptor passes over the NIC, which the process was given.
func hasForbiddenDescriptor(pid int, nic *os.File) bool {
	given, _ := os.Readlink(fmt.Sprint("/proc/self/fd/", nic.Fd()))
	pidfd, _ := unix.PidfdOpen(pid, 0)
	defer unix.Close(pidfd)
	dir := fmt.Sprintf("/proc/%d/fd", pid)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		target, _ := os.Readlink(filepath.Join(dir, entry.Name()))
		number, _ := strconv.Atoi(entry.Name())
		if strings.Contains(target, "io_uring") || target != given && isForbiddenSocket(pidfd, number) {
			return true
		}
	}
	return false
}

// isForbiddenSocket reports whether a process's descriptor is a listening, a sequenced or a raw socket.
func isForbiddenSocket(pidfd, number int) bool {
	fd, err := unix.PidfdGetfd(pidfd, number, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	socketType, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE)
	if err != nil {
		return false
	}
	listening, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN)
	return listening == 1 || socketType == unix.SOCK_SEQPACKET || socketType == unix.SOCK_RAW
}
