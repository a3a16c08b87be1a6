// Package port finds the guest's devices, which appear a moment after their drivers load.
package port

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"quoll/internal/ipc/agentwire"
	"quoll/internal/ipc/link"

	"golang.org/x/sys/unix"
)

const (
	patience = time.Minute
	interval = 2 * time.Millisecond
)

// Disk returns the node in /dev of the disk with that serial number, and starts disks until it has found it.
func Disk(serial string) (string, error) { return find("/sys/block", "serial", serial, startNextDisk) }

// find returns the node in /dev of the device of a class whose attribute holds name. hurry reports whether it has brought on another.
func find(class, attribute, name string, hurry func() bool) (string, error) {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		for _, device := range list(class) {
			node := "/dev/" + device
			if text, _ := os.ReadFile(filepath.Join(class, device, attribute)); strings.TrimSpace(string(text)) == name && unix.Access(node, unix.F_OK) == nil {
				return node, nil
			}
		}
		if !hurry() {
			time.Sleep(interval)
		}
	}
	return "", fmt.Errorf("the device %q did not appear", name)
}

func list(folder string) (names []string) {
	entries, _ := os.ReadDir(folder) // Then it has none yet.
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// Open returns a wire to the host, once the host's end is connected.
func Open(name string) (*os.File, error) {
	if OverVsock() {
		return dial(name)
	}
	node, err := find("/sys/class/virtio-ports", "name", name, func() bool { return false })
	if err != nil {
		return nil, err
	}
	fd, err := unix.Open(node, unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("opening the %s wire: %w", name, err)
	}
	AwaitHost(fd)
	return os.NewFile(uintptr(fd), node), nil
}

// AwaitHost returns once a serial port's other end is connected. Until then it polls as hung up, so there is no event to wait for.
func AwaitHost(fd int) {
	for wait := interval; ; wait = min(2*wait, 100*time.Millisecond) {
		state := []unix.PollFd{{Fd: int32(fd)}}
		if _, err := unix.Poll(state, 0); err == nil && state[0].Revents&unix.POLLHUP == 0 {
			return
		}
		time.Sleep(wait)
	}
}

// OverVsock reports whether the wires are vsock connections, and not serial ports.
func OverVsock() bool { return Told(agentwire.VsockArgument) }

// Told reports whether a word is on the kernel's command line.
func Told(word string) bool {
	arguments, _ := os.ReadFile("/proc/cmdline") // Boot has mounted it.
	return slices.Contains(strings.Fields(string(arguments)), word)
}

// dial asks until the host has a wire to give. The host journals each refusal.
func dial(name string) (*os.File, error) {
	for wait := 50 * time.Millisecond; ; wait = min(2*wait, time.Second) {
		fd, err := unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return nil, fmt.Errorf("this kernel has no vsock, which the %s wire needs: %w", name, err)
		}
		if unix.Connect(fd, &unix.SockaddrVM{CID: unix.VMADDR_CID_HOST, Port: agentwire.VsockPort(name)}) == nil {
			return link.Socket(fd, name), nil
		}
		_ = unix.Close(fd)
		time.Sleep(wait)
	}
}
