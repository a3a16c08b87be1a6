package link

import (
	"os"
	"strconv"
	"strings"
	"syscall"
)

// Inherited returns the descriptors of one name that this process was started with.
// Whoever started it lists them as NAME=NUMBER arguments, where ps shows them too.
func Inherited(name string) []int {
	var numbers []int
	for _, arg := range os.Args[1:] {
		text, hasName := strings.CutPrefix(arg, name+"=")
		if number, err := strconv.Atoi(text); hasName && err == nil {
			numbers = append(numbers, number)
		}
	}
	return numbers
}

// InheritedFile returns the one descriptor of that name. It ends a process that was run by hand.
func InheritedFile(name string) *os.File {
	return os.NewFile(uintptr(onlyInherited(name)), name)
}

// InheritedSocket is InheritedFile for a socket, on which Close and deadlines interrupt a read.
func InheritedSocket(name string) *os.File {
	return Socket(onlyInherited(name), name)
}

// Socket wraps a socket's descriptor so that Close and deadlines interrupt a read.
func Socket(fd int, name string) *os.File {
	_ = syscall.SetNonblock(fd, true) // A bad descriptor fails again at first use.
	return os.NewFile(uintptr(fd), name)
}

// Socketpair returns two connected local sockets that no child inherits unless it is given them.
func Socketpair(socketType int) (first, second int, err error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, socketType, 0)
	if err != nil {
		return -1, -1, os.NewSyscallError("socketpair", err)
	}
	syscall.CloseOnExec(fds[0])
	syscall.CloseOnExec(fds[1])
	return fds[0], fds[1], nil
}

func onlyInherited(name string) int {
	numbers := Inherited(name)
	if len(numbers) != 1 {
		ExitRunByHand()
	}
	return numbers[0]
}

// ExitRunByHand ends a helper program that was started without its descriptors.
func ExitRunByHand() {
	_, _ = os.Stderr.WriteString("this program is a part of Quoll and cannot be run by hand; see `quoll --help`\n")
	os.Exit(2)
}
