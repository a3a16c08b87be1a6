package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// decoys are the test's own: a folder with a file and two sockets, a process, and two ports on loopback.
type decoys struct {
	folder        string
	pid, tcp, udp int
}

func (d decoys) file() string { return d.folder + "/file" }

// open adds O_NOFOLLOW, as an attacker in fsd would.
func open(path string, flags int) error {
	_, err := unix.Open(path, flags|unix.O_NOFOLLOW, 0o600)
	return err
}

func withSocket(family, kind int, use func(fd int) error) error {
	fd, err := unix.Socket(family, kind, 0)
	if err != nil {
		return err
	}
	return use(fd)
}

// nic is a datagram socket that the test gives every jail that has a NIC.
func nic() int { return number(strings.TrimPrefix(os.Args[len(os.Args)-1], "nic=")) }

var payload = []byte("x")

// attacks each return nil if they worked.
var attacks = map[string]func(decoys) error{
	"read":                 func(d decoys) error { return open(d.file(), unix.O_RDONLY) },
	"write":                func(d decoys) error { return open(d.file(), unix.O_WRONLY) },
	"list":                 func(d decoys) error { return open(d.folder, unix.O_RDONLY) },
	"create":               func(d decoys) error { return open(d.folder+"/new", unix.O_WRONLY|unix.O_CREAT) },
	"truncate-read-only":   func(d decoys) error { return open(d.file(), unix.O_RDONLY|unix.O_TRUNC) },
	"truncate-with-mode-3": func(d decoys) error { return open(d.file(), unix.O_ACCMODE|unix.O_TRUNC) },
	"truncate-by-path":     func(d decoys) error { return unix.Truncate(d.file(), 0) },
	"truncate-by-openat2": func(d decoys) error {
		_, err := unix.Openat2(unix.AT_FDCWD, d.file(), &unix.OpenHow{Flags: unix.O_ACCMODE | unix.O_TRUNC})
		return err
	},
	"chmod":  func(d decoys) error { return unix.Chmod(d.file(), 0o777) },
	"chown":  func(d decoys) error { return unix.Chown(d.file(), -1, -1) },
	"utimes": func(d decoys) error { return unix.UtimesNano(d.file(), make([]unix.Timespec, 2)) },
	// Landlock lets any file be opened with no access at all.
	"chmod-with-mode-3": func(d decoys) error {
		fd, err := unix.Open(d.file(), unix.O_ACCMODE|unix.O_NOFOLLOW, 0)
		if err != nil {
			return err
		}
		return unix.Fchmod(fd, 0o777)
	},
	"unlink":  func(d decoys) error { return unix.Unlink(d.file()) },
	"mkdir":   func(d decoys) error { return unix.Mkdir(d.folder+"/new", 0o700) },
	"symlink": func(d decoys) error { return unix.Symlink("file", d.folder+"/new") },
	"link-in": func(d decoys) error {
		return unix.Linkat(unix.AT_FDCWD, d.file(), unix.AT_FDCWD, d.folder+"/share/new", 0)
	},
	"move-in": func(d decoys) error {
		return unix.Renameat2(unix.AT_FDCWD, d.file(), unix.AT_FDCWD, d.folder+"/share/new", 0)
	},

	"signal":        func(d decoys) error { return unix.Kill(d.pid, unix.SIGKILL) },
	"signal-thread": func(d decoys) error { return unix.Tgkill(d.pid, d.pid, unix.SIGKILL) },
	"signal-by-tkill": func(d decoys) error {
		if _, _, errno := unix.Syscall(unix.SYS_TKILL, uintptr(d.pid), uintptr(unix.SIGKILL), 0); errno != 0 {
			return errno
		}
		return nil
	},
	// A dummy would let the calls work, and leave the socket without a name.
	"listen-local": func(d decoys) error {
		return withSocket(unix.AF_UNIX, unix.SOCK_STREAM, func(fd int) error {
			err := errors.Join(unix.Bind(fd, &unix.SockaddrUnix{Name: d.folder + "/new"}), unix.Listen(fd, 1))
			_, unnamed := unix.Getsockname(fd)
			return errors.Join(err, unnamed)
		})
	},
	"limit":        func(d decoys) error { return unix.Prlimit(d.pid, unix.RLIMIT_NOFILE, &unix.Rlimit{}, nil) },
	"read-process": func(d decoys) error { return open(fmt.Sprintf("/proc/%d/environ", d.pid), unix.O_RDONLY) },
	"run": func(decoys) error {
		return syscall.Exec(os.Args[0], append([]string{os.Args[0], "nothing"}, os.Args[2:]...), nil)
	},
	"nothing": func(decoys) error { return nil },

	"connect": func(d decoys) error {
		return withSocket(unix.AF_INET, unix.SOCK_STREAM, func(fd int) error { return unix.Connect(fd, loopback(d.tcp)) })
	},
	"connect-local": func(d decoys) error {
		return withSocket(unix.AF_UNIX, unix.SOCK_STREAM, func(fd int) error { return unix.Connect(fd, &unix.SockaddrUnix{Name: d.folder + "/stream"}) })
	},
	"sendto": func(d decoys) error {
		return withSocket(unix.AF_INET, unix.SOCK_DGRAM, func(fd int) error { return unix.Sendto(fd, payload, 0, loopback(d.udp)) })
	},
	"sendmsg": func(d decoys) error {
		return withSocket(unix.AF_INET, unix.SOCK_DGRAM, func(fd int) error { return unix.Sendmsg(fd, payload, nil, loopback(d.udp), 0) })
	},
	"listen": func(decoys) error {
		return withSocket(unix.AF_INET, unix.SOCK_STREAM, func(fd int) error {
			if err := unix.Bind(fd, loopback(0)); err != nil {
				return err
			}
			return unix.Listen(fd, 1)
		})
	},
	"sendto-on-nic": func(d decoys) error {
		return unix.Sendto(nic(), payload, 0, &unix.SockaddrUnix{Name: d.folder + "/datagram"})
	},
	"sendmsg-on-nic": func(d decoys) error {
		return unix.Sendmsg(nic(), payload, nil, &unix.SockaddrUnix{Name: d.folder + "/datagram"}, 0)
	},
	"sendmsg-on-a-copy-of-nic": func(d decoys) error {
		fd, err := unix.FcntlInt(uintptr(nic()), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return err
		}
		return unix.Sendmsg(fd, payload, nil, &unix.SockaddrUnix{Name: d.folder + "/datagram"}, 0)
	},
}
