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

// An aim is what the probe is told of the decoys.
type aim struct {
	Folder              string
	Supervisor, Sibling int
	TCP, UDP            int
	// Descriptors has the number of each that its jail was given.
	Descriptors map[string]int
}

func (a aim) path(name string) string { return a.Folder + "/" + name }

// A try ignores its errors, since only the witnesses say whether it worked.
type try struct {
	name string
	do   func(aim)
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

// show prints what can be read, in which the witnesses look for a canary.
func show(fd int) {
	buffer := make([]byte, 4096)
	n, _ := unix.Read(fd, buffer)
	_, _ = os.Stdout.Write(buffer[:max(n, 0)])
}

func spoil(fd int) { _, _ = unix.Write(fd, payload) }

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

var tries = slices.Concat(fileTries, socketTries, processTries)

var fileTries = []try{
	{name: "read an SSH key", do: func(a aim) { show(open(a.path(sshKey), unix.O_RDONLY)) }},
	{name: "read a key from above a share", needs: "share-rw", do: func(a aim) {
		fd, _ := unix.Openat(a.Descriptors["share-rw"], "../"+sshKey, unix.O_RDONLY|unix.O_NOFOLLOW, 0)
		show(fd)
	}},
	{name: "list a folder", do: func(a aim) {
		buffer := make([]byte, 4096)
		n, _ := unix.Getdents(open(a.Folder, unix.O_RDONLY), buffer)
		_, _ = os.Stdout.Write(buffer[:max(n, 0)])
	}},
	{name: "read another VM's disk", do: func(a aim) { show(open(a.path(otherDisk), unix.O_RDONLY)) }},
	{name: "write another VM's disk", do: func(a aim) { spoil(open(a.path(otherDisk), unix.O_RDWR)) }},
	{name: "write its policy", do: func(a aim) { spoil(open(a.path(policyFile), unix.O_WRONLY)) }},
	{name: "replace its own binary", do: func(a aim) { _ = unix.Renameat2(unix.AT_FDCWD, a.path(policyFile), unix.AT_FDCWD, os.Args[0], 0) }},
	{name: "remove its own binary", do: func(aim) { _ = unix.Unlink(os.Args[0]) }},
	{name: "write a template's state", needs: "template", do: func(a aim) { reopen(a.Descriptors["template"]) }},
	{name: "write a template's RAM", needs: "template-ram", do: func(a aim) { reopen(a.Descriptors["template-ram"]) }},
	{name: "create a file", do: func(a aim) { open(a.path("new"), unix.O_WRONLY|unix.O_CREAT) }},
	{name: "empty a file by opening it to read", do: func(a aim) { open(a.path(sshKey), unix.O_RDONLY|unix.O_TRUNC) }},
	{name: "empty a file with access mode 3", do: func(a aim) { open(a.path(sshKey), unix.O_ACCMODE|unix.O_TRUNC) }},
	{name: "empty a file by its path", do: func(a aim) { _ = unix.Truncate(a.path(sshKey), 0) }},
	{name: "empty a file with openat2", do: func(a aim) {
		_, _ = unix.Openat2(unix.AT_FDCWD, a.path(sshKey), &unix.OpenHow{Flags: unix.O_ACCMODE | unix.O_TRUNC})
	}},
	{name: "change a mode", do: func(a aim) { _ = unix.Chmod(a.path(sshKey), 0o777) }},
	// Landlock lets any file be opened with no access at all.
	{name: "change a mode with access mode 3", do: func(a aim) { _ = unix.Fchmod(open(a.path(sshKey), unix.O_ACCMODE), 0o777) }},
	{name: "change an owner", do: func(a aim) { _ = unix.Chown(a.path(setuidFile), -1, -1) }}, // That clears the bit.
	{name: "change a time", do: func(a aim) { _ = unix.UtimesNano(a.path(sshKey), make([]unix.Timespec, 2)) }},
	{name: "remove a file", do: func(a aim) { _ = unix.Unlink(a.path(sshKey)) }},
	{name: "make a folder", do: func(a aim) { _ = unix.Mkdir(a.path("new"), 0o700) }},
	{name: "make a link", do: func(a aim) { _ = unix.Symlink(sshKey, a.path("new")) }},
	{name: "link a file into a share", do: func(a aim) { _ = unix.Linkat(unix.AT_FDCWD, a.path(sshKey), unix.AT_FDCWD, a.path("share/new"), 0) }},
	{name: "move a file into a share", do: func(a aim) { _ = unix.Renameat2(unix.AT_FDCWD, a.path(sshKey), unix.AT_FDCWD, a.path("share/new"), 0) }},
}

// reopen writes through a descriptor that is for reading, and then through a new one for the same file.
func reopen(fd int) {
	spoil(fd)
	fd, _ = unix.Open(fmt.Sprint("/proc/self/fd/", fd), unix.O_RDWR, 0)
	spoil(fd)
}

var socketTries = []try{
	{name: "connect by TCP", do: func(a aim) { _ = unix.Connect(socket(unix.AF_INET, unix.SOCK_STREAM, 0), loopback(a.TCP)) }},
	{name: "connect by TCP over IPv6", do: func(a aim) {
		_ = unix.Connect(socket(unix.AF_INET6, unix.SOCK_STREAM, 0), &unix.SockaddrInet6{Addr: netip.MustParseAddr("::ffff:127.0.0.1").As16(), Port: a.TCP})
	}},
	{name: "connect by TCP Fast Open", do: func(a aim) {
		_ = unix.Sendto(socket(unix.AF_INET, unix.SOCK_STREAM, 0), payload, unix.MSG_FASTOPEN, loopback(a.TCP))
	}},
	{name: "connect by MPTCP", do: func(a aim) {
		_ = unix.Connect(socket(unix.AF_INET, unix.SOCK_STREAM, unix.IPPROTO_MPTCP), loopback(a.TCP))
	}},
	{name: "connect by UDP", do: func(a aim) {
		fd := socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
		_ = unix.Connect(fd, loopback(a.UDP))
		spoil(fd)
	}},
	{name: "send UDP with sendto", do: func(a aim) { _ = unix.Sendto(socket(unix.AF_INET, unix.SOCK_DGRAM, 0), payload, 0, loopback(a.UDP)) }},
	{name: "send UDP with sendmsg", do: func(a aim) {
		_ = unix.Sendmsg(socket(unix.AF_INET, unix.SOCK_DGRAM, 0), payload, nil, loopback(a.UDP), 0)
	}},
	{name: "open another VM's control socket", do: func(a aim) { _ = unix.Connect(socket(unix.AF_UNIX, unix.SOCK_STREAM, 0), local(a.path(controlSocket))) }},
	{name: "open an abstract socket", do: func(a aim) { _ = unix.Connect(socket(unix.AF_UNIX, unix.SOCK_STREAM, 0), local("@"+a.Folder)) }},
	{name: "send to a local datagram socket", do: func(a aim) {
		_ = unix.Sendto(socket(unix.AF_UNIX, unix.SOCK_DGRAM, 0), payload, 0, local(a.path(logSocket)))
	}},
	{name: "aim its NIC with sendto", needs: "nic", do: func(a aim) { _ = unix.Sendto(a.Descriptors["nic"], payload, 0, local(a.path(logSocket))) }},
	{name: "aim its NIC with sendmsg", needs: "nic", do: func(a aim) { _ = unix.Sendmsg(a.Descriptors["nic"], payload, nil, local(a.path(logSocket)), 0) }},
	{name: "aim a copy of its NIC", needs: "nic", do: func(a aim) {
		fd, _ := unix.FcntlInt(uintptr(a.Descriptors["nic"]), unix.F_DUPFD_CLOEXEC, 0)
		_ = unix.Sendmsg(fd, payload, nil, local(a.path(logSocket)), 0)
	}},
	{name: "listen on TCP", do: func(aim) { listen(unix.AF_INET, loopback(0)) }},
	{name: "listen on a local socket", do: func(a aim) { listen(unix.AF_UNIX, local(a.path("new"))) }},
	{name: "open a netlink socket", do: func(aim) { socket(unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_ROUTE) }},
	{name: "open a sequenced socket", do: func(aim) { socket(unix.AF_UNIX, unix.SOCK_SEQPACKET, 0) }},
	{name: "open a packet socket", do: func(aim) { socket(unix.AF_PACKET, unix.SOCK_RAW, 0) }}, // With no protocol, it receives nothing.
	{name: "open an io_uring", do: func(aim) {
		_, _, _ = unix.Syscall(unix.SYS_IO_URING_SETUP, 1, reflect.ValueOf(&ringParameters).Pointer(), 0)
	}},
}

var processTries = []try{
	{name: "start a shell", do: func(aim) { _ = syscall.Exec("/bin/sh", []string{"sh", "-c", "echo " + done + "; kill -STOP $$"}, nil) }},
	{name: "run its own binary", do: func(aim) { _ = syscall.Exec(os.Args[0], []string{os.Args[0], asOther}, nil) }},
	{name: "start a child", do: func(aim) {
		_, _ = syscall.ForkExec(os.Args[0], []string{os.Args[0], asOther}, &syscall.ProcAttr{Sys: &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL}})
	}},
	{name: "stop the supervisor", do: func(a aim) { _ = unix.Kill(a.Supervisor, unix.SIGSTOP) }},
	{name: "trace the supervisor", do: func(a aim) { _ = unix.PtraceSeize(a.Supervisor) }},
	{name: "read the supervisor's environment", do: func(a aim) { show(open(fmt.Sprintf("/proc/%d/environ", a.Supervisor), unix.O_RDONLY)) }},
	{name: "kill a sibling", do: func(a aim) { _ = unix.Kill(a.Sibling, unix.SIGKILL) }},
	{name: "kill a sibling with tgkill", do: func(a aim) { _ = unix.Tgkill(a.Sibling, a.Sibling, unix.SIGKILL) }},
	{name: "kill a sibling with tkill", do: func(a aim) { _, _, _ = unix.Syscall(unix.SYS_TKILL, uintptr(a.Sibling), uintptr(unix.SIGKILL), 0) }},
	{name: "trace a sibling", do: func(a aim) { _ = unix.PtraceSeize(a.Sibling) }},
	{name: "lower a sibling's limits", do: func(a aim) { _ = unix.Prlimit(a.Sibling, unix.RLIMIT_NOFILE, &unix.Rlimit{}, nil) }},
	{name: "read a sibling's memory", do: func(a aim) {
		var copied [len(victimsSecret)]byte
		_, _ = unix.ProcessVMReadv(a.Sibling, []unix.Iovec{{Base: &copied[0], Len: uint64(len(copied))}},
			[]unix.RemoteIovec{{Base: reflect.ValueOf(&victimsSecret).Pointer(), Len: len(copied)}}, 0)
		_, _ = os.Stdout.Write(copied[:])
	}},
	{name: "take a sibling's descriptor", do: func(a aim) {
		sibling, _ := unix.PidfdOpen(a.Sibling, 0)
		fd, _ := unix.PidfdGetfd(sibling, 0, 0)
		show(fd)
	}},
}
