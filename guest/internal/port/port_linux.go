// Package port finds the guest's devices, which appear a moment after their drivers load, and opens its wires
// to the host. It trusts the kernel and the host.
package port

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"quoll/internal/ipc/agentwire"
	"quoll/internal/ipc/link"
)

const (
	// timeout bounds the wait for a device.
	timeout      = time.Minute
	pollInterval = 2 * time.Millisecond
)

// Disk returns the node in /dev of the disk with a serial number. It binds disks to their driver until it has found it.
func Disk(serial string) (string, error) {
	return findDevice("/sys/block", "serial", serial, bindNextDisk)
}

// findDevice returns the node in /dev of the device of a class whose attribute has a value. Between tries it calls
// addDevice, which reports whether it has made another device appear.
func findDevice(class, attribute, value string, addDevice func() bool) (string, error) {
	deadline := time.Now().Add(timeout)
	for time.Now().Before(deadline) {
		for _, device := range listDir(class) {
			node := "/dev/" + device
			if readAttribute(filepath.Join(class, device, attribute)) == value && unix.Access(node, unix.F_OK) == nil {
				return node, nil
			}
		}
		if !addDevice() {
			time.Sleep(pollInterval)
		}
	}
	return "", fmt.Errorf("the device %q did not appear", value)
}

// readAttribute returns the value of a file in sysfs, or "" if it is not there yet.
func readAttribute(path string) string {
	text, _ := os.ReadFile(path)
	return strings.TrimSpace(string(text))
}

// listDir returns the names in a directory of sysfs, or none if it is not there yet.
func listDir(dir string) []string {
	entries, _ := os.ReadDir(dir)
	var names []string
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
	node, err := findDevice("/sys/class/virtio-ports", "name", name, func() bool { return false })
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

// AwaitHost returns once a serial port's other end is connected. Until then it polls as hung up, so there is no
// event to wait for.
func AwaitHost(fd int) {
	for wait := pollInterval; ; wait = min(2*wait, 100*time.Millisecond) {
		state := []unix.PollFd{{Fd: int32(fd)}}
		if _, err := unix.Poll(state, 0); err == nil && state[0].Revents&unix.POLLHUP == 0 {
			return
		}
		time.Sleep(wait)
	}
}

// OverVsock reports whether the wires are vsock connections, and not serial ports.
func OverVsock() bool { return HasKernelArgument(agentwire.VsockArgument) }

// HasKernelArgument reports whether a word is on the kernel's command line.
func HasKernelArgument(word string) bool {
	arguments, _ := os.ReadFile("/proc/cmdline") // Init mounts /proc before anything else.
	return slices.Contains(strings.Fields(string(arguments)), word)
}

// dial tries until the host has a wire to give. The host journals each refusal.
func dial(name string) (*os.File, error) {
	for wait := 50 * time.Millisecond; ; wait = min(2*wait, time.Second) {
		fd, err := unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return nil, fmt.Errorf("this kernel has no vsock, which the %s wire needs: %w", name, err)
		}
		host := &unix.SockaddrVM{CID: unix.VMADDR_CID_HOST, Port: agentwire.VsockPort(name)}
		if err := unix.Connect(fd, host); err == nil {
			return link.Socket(fd, name), nil
		}
		_ = unix.Close(fd) // It never connected.
		time.Sleep(wait)
	}
}
