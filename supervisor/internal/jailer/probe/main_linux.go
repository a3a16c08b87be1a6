// Command probe plays a jailed process that has been taken over, for the jail's tests.
// It acts only on the ports that its arguments name.
//
//go:debug decoratemappings=0
package main

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

func number(text string) int {
	n, _ := strconv.ParseUint(text, 0, 64)
	return int(n)
}

func main() {
	args := os.Args[2:]
	switch os.Args[1] {
	case "raw":
		raw(args)
	case "race":
		race(number(args[0]), number(args[1]), number(args[2]))
	case "storm":
		storm(args[0], number(args[1]))
	case "slow":
		slow(args[0], args[1])
	case "wait":
		fmt.Println("waiting")
		time.Sleep(time.Minute)
	}
}

// raw makes calls written as NUMBER,ARG,... and prints each errno. An argument "p" and a number is
// that number XOR our pid.
func raw(calls []string) {
	out := bufio.NewWriter(os.Stdout)
	defer out.Flush()
	for _, call := range calls {
		var a [7]uintptr
		for i, text := range strings.Split(call, ",") {
			digits, xorPid := strings.CutPrefix(text, "p")
			a[i] = uintptr(number(digits))
			if xorPid {
				a[i] ^= uintptr(os.Getpid())
			}
		}
		_, _, errno := unix.Syscall6(a[0], a[1], a[2], a[3], a[4], a[5], a[6])
		fmt.Fprintln(out, int(errno))
	}
}

// dirty leaves the stack below its caller full of bytes that are not zero.
//
//go:noinline
func dirty() byte {
	var junk [16 << 10]byte
	for i := range junk {
		junk[i] = 0xa5
	}
	return junk[os.Getpid()%len(junk)]
}

// storm connects again and again while signals rain on the connecting thread.
func storm(address string, count int) {
	runtime.LockOSThread()
	go func(thread int) {
		for {
			_ = unix.Tgkill(os.Getpid(), thread, unix.SIGURG)
			_ = unix.Nanosleep(&unix.Timespec{Nsec: 20_000}, nil)
		}
	}(unix.Gettid())
	for i := range count {
		dirty()
		conn, err := net.Dial("tcp", address)
		if err != nil {
			fmt.Print(i, err)
			return
		}
		if n, err := conn.Read([]byte{0}); n != 1 {
			fmt.Print(i, err)
			return
		}
		_ = conn.Close()
	}
	fmt.Print("done")
}

// slow leaves connects pending, on sockets that it has asked to block, and then makes one more.
func slow(stuck, healthy string) {
	for range 20 {
		go func() {
			fd, _ := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
			err := unix.Connect(fd, loopback(number(stuck)))
			if !errors.Is(err, unix.EINPROGRESS) {
				fmt.Print("stuck: ", err, "; ")
			}
		}()
	}
	time.Sleep(200 * time.Millisecond)
	_, err := net.Dial("tcp", healthy)
	fmt.Print(err)
}

func loopback(port int) *unix.SockaddrInet4 {
	return &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: port}
}
