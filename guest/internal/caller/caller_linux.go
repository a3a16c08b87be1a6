// Package caller finds out who has made a FUSE request, and what that thread is doing, which the request does not say.
// The latter answers are only hints: each is the zero Call if the thread has gone or will not settle.
package caller

import (
	"bytes"
	"fmt"
	"os"
	"path"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A Kind is a family of system calls.
type Kind int

// The kinds of call that matter here.
const (
	Other Kind = iota
	Stat
	Remove
	Rename
)

// A Call is the system call that a thread is in.
type Call struct {
	Kind Kind

	thread    uint32
	addresses []uint64 // of its paths
}

// A signature is a call's kind, and which of its arguments are paths.
type signature struct {
	kind  Kind
	paths []int
}

const (
	// A thread that has made its request may not be asleep yet, and only then does the kernel tell.
	maxTries      = 200
	retryInterval = 50 * time.Microsecond
)

// Of returns the call that a thread is in.
func Of(thread uint32) Call {
	for range maxTries {
		state, err := readState(thread)
		if err != nil {
			break
		}
		if !bytes.HasPrefix(state, []byte("running")) {
			return parse(thread, strings.Fields(string(state)))
		}
		time.Sleep(retryInterval)
	}
	return Call{}
}

// readState takes fewer system calls than os.ReadFile, which matters to a walk of a whole tree.
func readState(thread uint32) ([]byte, error) {
	fd, err := unix.Open(fmt.Sprintf("/proc/%d/syscall", thread), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	const longerThanState = 256
	state := make([]byte, longerThanState)
	size, err := unix.Read(fd, state)
	return state[:max(size, 0)], err
}

// parse takes the call's number, and then its arguments.
func parse(thread uint32, fields []string) Call {
	const withArguments = 7
	if len(fields) < withArguments {
		return Call{}
	}
	number, _ := strconv.Atoi(fields[0]) // The kernel wrote it.
	call := Call{Kind: signatures[number].kind, thread: thread}
	for _, argument := range signatures[number].paths {
		address, _ := strconv.ParseUint(fields[1+argument], 0, 64)
		call.addresses = append(call.addresses, address)
	}
	return call
}

// Names returns the last name of each path that a removal or a rename was given.
func (c Call) Names() []string {
	memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", c.thread))
	if err != nil {
		return nil
	}
	defer memory.Close()
	var names []string
	for _, address := range c.addresses {
		buffer := make([]byte, unix.PathMax)
		size, _ := memory.ReadAt(buffer, int64(address)) // The path may end just before memory does.
		names = append(names, path.Base(unix.ByteSliceToString(buffer[:size])))
	}
	return names
}
