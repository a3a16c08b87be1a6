//go:build linux

package main

import (
	"encoding/binary"
	"fmt"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// race connects while another thread flips the address between two ports, and sends a datagram
// wherever it gets. It prints how many connects worked.
func race(permitted, forbidden, count int) {
	var address struct {
		familyAndPort atomic.Uint32
		host          [4]byte
		_             [8]byte
	}
	address.host = [4]byte{127, 0, 0, 1}
	go func() {
		good := familyAndPort(permitted)
		bad := familyAndPort(forbidden)
		for {
			for range 100 {
				address.familyAndPort.Store(good)
				address.familyAndPort.Store(bad)
			}
			// On a busy host we may be paused for long. Be paused at each value.
			for _, value := range []uint32{good, bad} {
				address.familyAndPort.Store(value)
				_, _, _ = unix.Syscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
			}
		}
	}()
	connected := 0
	for range count {
		fd, _ := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
		_, _, errno := unix.Syscall(unix.SYS_CONNECT,
			uintptr(fd), uintptr(unsafe.Pointer(&address)), unix.SizeofSockaddrInet4)
		if errno == 0 {
			connected++
			_, _ = unix.Write(fd, []byte{1})
		}
		_ = unix.Close(fd)
	}
	fmt.Print(connected)
}

// familyAndPort returns the first word of a struct sockaddr_in.
func familyAndPort(port int) uint32 {
	word := binary.NativeEndian.AppendUint16(nil, unix.AF_INET)
	word = binary.BigEndian.AppendUint16(word, uint16(port))
	return binary.NativeEndian.Uint32(word)
}
