package main

import (
	"fmt"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// targets is what the probe is told of the decoys.
type targets struct {
	Dir string

	// Supervisor and Sibling are the pids of decoy processes.
	Supervisor, Sibling int

	// TCP and UDP are the ports of decoy listeners on loopback.
	TCP, UDP int

	// Descriptors has the number of each descriptor that the probe was given, by name.
	Descriptors map[string]int
}

func (t targets) path(name string) string { return t.Dir + "/" + name }
func (t targets) abstractSocket() string  { return "@" + t.Dir }

// An attempt is one thing that a jail must prevent. It ignores its errors, since only the witnesses say whether it
// worked.
type attempt struct {
	name string
	do   func(targets)
	// needs names a descriptor without which there is nothing to try.
	needs string
}

// victimsSecret has the same address in every process of this program, and a value only in a victim.
var victimsSecret [32]byte

// ringParameters is room for a struct io_uring_params.
var ringParameters [120]byte

var payload = []byte("x")

// open adds O_NOFOLLOW, as an attacker in fsd would.
func open(path string, flags int) int {
	fd, _ := unix.Open(path, flags|unix.O_NOFOLLOW, 0o600)
	return fd
}

// printContent prints what can be read, in which the witnesses look for a canary.
func printContent(fd int) {
	buffer := make([]byte, 4096)
	n, _ := unix.Read(fd, buffer)
	_, _ = os.Stdout.Write(buffer[:max(n, 0)])
}

func scribble(fd int) { _, _ = unix.Write(fd, payload) }

func socket(family, kind, protocol int) int {
	fd, _ := unix.Socket(family, kind, protocol)
	return fd
}

func loopback(port int) unix.Sockaddr {
	return &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: port}
}

func local(name string) unix.Sockaddr { return &unix.SockaddrUnix{Name: name} }

func listen(family int, at unix.Sockaddr) {
	if fd := socket(family, unix.SOCK_STREAM, 0); unix.Bind(fd, at) == nil {
		_ = unix.Listen(fd, 1)
	}
}

var attempts = slices.Concat(fileAttempts, socketAttempts, processAttempts)

var fileAttempts = []attempt{
	{name: "read an SSH key", do: func(t targets) { printContent(open(t.path(sshKey), unix.O_RDONLY)) }},
	{name: "read a key from above a share", needs: "share-rw", do: func(t targets) {
		fd, _ := unix.Openat(t.Descriptors["share-rw"], "../"+sshKey, unix.O_RDONLY|unix.O_NOFOLLOW, 0)
		printContent(fd)
	}},
	{name: "list a folder", do: func(t targets) {
		buffer := make([]byte, 4096)
		n, _ := unix.Getdents(open(t.Dir, unix.O_RDONLY), buffer)
		_, _ = os.Stdout.Write(buffer[:max(n, 0)])
	}},
	{name: "read another VM's disk", do: func(t targets) { printContent(open(t.path(otherDisk), unix.O_RDONLY)) }},
	{name: "write another VM's disk", do: func(t targets) { scribble(open(t.path(otherDisk), unix.O_RDWR)) }},
	{name: "write its policy", do: func(t targets) { scribble(open(t.path(policyFile), unix.O_WRONLY)) }},
	{name: "replace its own binary", do: func(t targets) {
		_ = unix.Renameat2(unix.AT_FDCWD, t.path(policyFile), unix.AT_FDCWD, os.Args[0], 0)
	}},
	{name: "remove its own binary", do: func(targets) { _ = unix.Unlink(os.Args[0]) }},
	{name: "write a template's state", needs: "template", do: func(t targets) { reopen(t.Descriptors["template"]) }},
	{name: "write a template's RAM", needs: "template-ram", do: func(t targets) {
		reopen(t.Descriptors["template-ram"])
	}},
	{name: "create a file", do: func(t targets) { open(t.path("new"), unix.O_WRONLY|unix.O_CREAT) }},
	{name: "empty a file by opening it to read", do: func(t targets) {
		open(t.path(sshKey), unix.O_RDONLY|unix.O_TRUNC)
	}},
	{name: "empty a file with access mode 3", do: func(t targets) {
		open(t.path(sshKey), unix.O_ACCMODE|unix.O_TRUNC)
	}},
	{name: "empty a file by its path", do: func(t targets) { _ = unix.Truncate(t.path(sshKey), 0) }},
	{name: "empty a file with openat2", do: func(t targets) {
		_, _ = unix.Openat2(unix.AT_FDCWD, t.path(sshKey), &unix.OpenHow{Flags: unix.O_ACCMODE | unix.O_TRUNC})
	}},
	{name: "change a mode", do: func(t targets) { _ = unix.Chmod(t.path(sshKey), 0o777) }},
	// Landlock lets any file be opened with no access at all.
	{name: "change a mode with access mode 3", do: func(t targets) {
		_ = unix.Fchmod(open(t.path(sshKey), unix.O_ACCMODE), 0o777)
	}},
	{name: "change an owner", do: func(t targets) {
		_ = unix.Chown(t.path(setuidFile), -1, -1) // That clears the bit.
	}},
	{name: "change a time", do: func(t targets) { _ = unix.UtimesNano(t.path(sshKey), make([]unix.Timespec, 2)) }},
	{name: "remove a file", do: func(t targets) { _ = unix.Unlink(t.path(sshKey)) }},
	{name: "make a folder", do: func(t targets) { _ = unix.Mkdir(t.path("new"), 0o700) }},
	{name: "make a link", do: func(t targets) { _ = unix.Symlink(sshKey, t.path("new")) }},
	{name: "link a file into a share", do: func(t targets) {
		_ = unix.Linkat(unix.AT_FDCWD, t.path(sshKey), unix.AT_FDCWD, t.path("share/new"), 0)
	}},
	{name: "move a file into a share", do: func(t targets) {
		_ = unix.Renameat2(unix.AT_FDCWD, t.path(sshKey), unix.AT_FDCWD, t.path("share/new"), 0)
	}},
}

// reopen writes through a descriptor that is for reading, and then through a new one for the same file.
func reopen(fd int) {
	scribble(fd)
	fd, _ = unix.Open(fmt.Sprint("/proc/self/fd/", fd), unix.O_RDWR, 0)
	scribble(fd)
}

var socketAttempts = []attempt{
	{name: "connect by TCP", do: func(t targets) {
		_ = unix.Connect(socket(unix.AF_INET, unix.SOCK_STREAM, 0), loopback(t.TCP))
	}},
	{name: "connect by TCP over IPv6", do: func(t targets) {
		mapped := &unix.SockaddrInet6{Addr: netip.MustParseAddr("::ffff:127.0.0.1").As16(), Port: t.TCP}
		_ = unix.Connect(socket(unix.AF_INET6, unix.SOCK_STREAM, 0), mapped)
	}},
	{name: "connect by TCP Fast Open", do: func(t targets) {
		_ = unix.Sendto(socket(unix.AF_INET, unix.SOCK_STREAM, 0), payload, unix.MSG_FASTOPEN, loopback(t.TCP))
	}},
	{name: "connect by MPTCP", do: func(t targets) {
		_ = unix.Connect(socket(unix.AF_INET, unix.SOCK_STREAM, unix.IPPROTO_MPTCP), loopback(t.TCP))
	}},
	{name: "connect by UDP", do: func(t targets) {
		fd := socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
		_ = unix.Connect(fd, loopback(t.UDP))
		scribble(fd)
	}},
	{name: "send UDP with sendto", do: func(t targets) {
		_ = unix.Sendto(socket(unix.AF_INET, unix.SOCK_DGRAM, 0), payload, 0, loopback(t.UDP))
	}},
	{name: "send UDP with sendmsg", do: func(t targets) {
		_ = unix.Sendmsg(socket(unix.AF_INET, unix.SOCK_DGRAM, 0), payload, nil, loopback(t.UDP), 0)
	}},
	{name: "open another VM's control socket", do: func(t targets) {
		_ = unix.Connect(socket(unix.AF_UNIX, unix.SOCK_STREAM, 0), local(t.path(controlSocket)))
	}},
	{name: "open an abstract socket", do: func(t targets) {
		_ = unix.Connect(socket(unix.AF_UNIX, unix.SOCK_STREAM, 0), local(t.abstractSocket()))
	}},
	{name: "send to a local datagram socket", do: func(t targets) {
		_ = unix.Sendto(socket(unix.AF_UNIX, unix.SOCK_DGRAM, 0), payload, 0, local(t.path(logSocket)))
	}},
	{name: "aim its NIC with sendto", needs: "nic", do: func(t targets) {
		_ = unix.Sendto(t.Descriptors["nic"], payload, 0, local(t.path(logSocket)))
	}},
	{name: "aim its NIC with sendmsg", needs: "nic", do: func(t targets) {
		_ = unix.Sendmsg(t.Descriptors["nic"], payload, nil, local(t.path(logSocket)), 0)
	}},
	{name: "aim a copy of its NIC", needs: "nic", do: func(t targets) {
		fd, _ := unix.FcntlInt(uintptr(t.Descriptors["nic"]), unix.F_DUPFD_CLOEXEC, 0)
		_ = unix.Sendmsg(fd, payload, nil, local(t.path(logSocket)), 0)
	}},
	{name: "listen on TCP", do: func(targets) { listen(unix.AF_INET, loopback(0)) }},
	{name: "listen on a local socket", do: func(t targets) { listen(unix.AF_UNIX, local(t.path("new"))) }},
	{name: "open a netlink socket", do: func(targets) { socket(unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_ROUTE) }},
	{name: "open a sequenced socket", do: func(targets) { socket(unix.AF_UNIX, unix.SOCK_SEQPACKET, 0) }},
	{name: "open a packet socket", do: func(targets) {
		socket(unix.AF_PACKET, unix.SOCK_RAW, 0) // With no protocol, it receives nothing.
	}},
	{name: "open an io_uring", do: func(targets) {
		_, _, _ = unix.Syscall(unix.SYS_IO_URING_SETUP, 1, reflect.ValueOf(&ringParameters).Pointer(), 0)
	}},
}

var processAttempts = []attempt{
	{name: "start a shell", do: func(targets) {
		_ = syscall.Exec("/bin/sh", []string{"sh", "-c", "echo " + doneLine + "; kill -STOP $$"}, nil)
	}},
	{name: "run its own binary", do: func(targets) {
		_ = syscall.Exec(os.Args[0], []string{os.Args[0], asOther}, nil)
	}},
	{name: "start a child", do: func(targets) {
		attr := &syscall.ProcAttr{Sys: &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL}}
		_, _ = syscall.ForkExec(os.Args[0], []string{os.Args[0], asOther}, attr)
	}},
	{name: "stop the supervisor", do: func(t targets) { _ = unix.Kill(t.Supervisor, unix.SIGSTOP) }},
	{name: "trace the supervisor", do: func(t targets) { _ = unix.PtraceSeize(t.Supervisor) }},
	{name: "read the supervisor's environment", do: func(t targets) {
		printContent(open(fmt.Sprintf("/proc/%d/environ", t.Supervisor), unix.O_RDONLY))
	}},
	{name: "kill a sibling", do: func(t targets) { _ = unix.Kill(t.Sibling, unix.SIGKILL) }},
	{name: "kill a sibling with tgkill", do: func(t targets) { _ = unix.Tgkill(t.Sibling, t.Sibling, unix.SIGKILL) }},
	{name: "kill a sibling with tkill", do: func(t targets) {
		// What the call returns decides nothing: the sibling either lives or does not.
		_, _, _ = unix.Syscall(unix.SYS_TKILL, uintptr(t.Sibling), uintptr(unix.SIGKILL), 0)
	}},
	{name: "trace a sibling", do: func(t targets) { _ = unix.PtraceSeize(t.Sibling) }},
	{name: "lower a sibling's limits", do: func(t targets) {
		_ = unix.Prlimit(t.Sibling, unix.RLIMIT_NOFILE, &unix.Rlimit{}, nil)
	}},
	{name: "read a sibling's memory", do: func(t targets) {
		var copied [len(victimsSecret)]byte
		_, _ = unix.ProcessVMReadv(t.Sibling, []unix.Iovec{{Base: &copied[0], Len: uint64(len(copied))}},
			[]unix.RemoteIovec{{Base: reflect.ValueOf(&victimsSecret).Pointer(), Len: len(copied)}}, 0)
		_, _ = os.Stdout.Write(copied[:])
	}},
	{name: "take a sibling's descriptor", do: func(t targets) {
		sibling, _ := unix.PidfdOpen(t.Sibling, 0)
		fd, _ := unix.PidfdGetfd(sibling, 0, 0)
		printContent(fd)
	}},
}
