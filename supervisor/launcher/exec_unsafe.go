//go:build linux

package main

import (
	"errors"
	"fmt"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"quoll/schemas/plan"
)

// filterAndExec loads the filter, answers the parent, and runs the program with only the launch's environment.
//
// Once the filter is loaded, an unlisted call would wait for a supervisor that cannot hear it yet.
// So all is prepared first, down to the listener's number, and only raw calls follow.
func filterAndExec(launch plan.Launch, filter []byte, parent int, answer plan.Launched) error {
	path, err := unix.BytePtrFromString(launch.Path)
	if err != nil {
		return err
	}
	argv, err := syscall.SlicePtrFromStrings(append([]string{launch.Path}, launch.Args...))
	if err != nil {
		return err
	}
	env, err := syscall.SlicePtrFromStrings(launch.Env)
	if err != nil {
		return err
	}
	program := unix.SockFprog{
		Len:    uint16(len(filter) / unix.SizeofSockFilter),
		Filter: (*unix.SockFilter)(unsafe.Pointer(&filter[0])),
	}

	var flags uintptr
	if !launch.Jail.DenyList {
		flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
		lowestFree, err := unix.Dup(parent)
		if err != nil {
			return err
		}
		if err := unix.Close(lowestFree); err != nil {
			return err
		}
		answer.Listener = int32(lowestFree)
	}
	message, err := plan.LaunchedCodec.Marshal(answer)
	if err != nil {
		return err
	}

	listener, _, errno := unix.RawSyscall(unix.SYS_SECCOMP,
		unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return fmt.Errorf("loading the seccomp filter: %w", errno)
	}
	if int32(listener) != answer.Listener {
		return errors.New("the seccomp listener is not where it was expected")
	}
	_, _, errno = unix.RawSyscall(unix.SYS_WRITE,
		uintptr(parent), uintptr(unsafe.Pointer(&message[0])), uintptr(len(message)))
	if errno != 0 {
		return fmt.Errorf("answering the parent: %w", errno)
	}
	_, _, errno = unix.RawSyscall(unix.SYS_EXECVE,
		uintptr(unsafe.Pointer(path)), uintptr(unsafe.Pointer(&argv[0])), uintptr(unsafe.Pointer(&env[0])))
	return fmt.Errorf("running %s: %w", launch.Path, errno)
}
