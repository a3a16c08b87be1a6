// Package system does an init's work: mounts, modules, the clock, the network and power.
package system

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"quoll/guest/internal/port"
	"quoll/internal/ipc/agentwire"
)

type mount struct {
	kind, source, target string
	flags                uintptr
	options              string
}

const inert = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

func mountAll(mounts ...mount) error {
	for _, m := range mounts {
		if m.source == "" {
			m.source = m.kind
		}
		err := os.MkdirAll(m.target, 0o755)
		if err == nil {
			err = unix.Mount(m.source, m.target, m.kind, m.flags, m.options)
		}
		if err != nil {
			return fmt.Errorf("mounting %s: %w", m.target, err)
		}
	}
	return nil
}

// Boot does all that is the same for every VM, and so can be in a template.
func Boot() error {
	err := mountAll(
		mount{kind: "devtmpfs", target: "/dev", flags: unix.MS_NOSUID, options: "mode=755"},
		mount{kind: "proc", target: "/proc", flags: inert},
		mount{kind: "sysfs", target: "/sys", flags: inert},
	)
	if err != nil {
		return err
	}
	if err := loadDrivers(); err != nil {
		return err
	}
	if err := startNetwork(); err != nil {
		return fmt.Errorf("setting up the network: %w", err)
	}
	// Linux's own limit of 1,024 is too few for build tools. Commands inherit this one.
	return unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 1 << 16, Max: 1 << 20})
}

// AddEntropy gives the guest randomness of its own at once, since other guests may have had its state until now.
func AddEntropy(entropy []byte) error {
	random, err := os.OpenFile("/dev/urandom", os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer random.Close()
	_, err = random.Write(entropy)
	return errors.Join(err, unix.IoctlSetPointerInt(int(random.Fd()), unix.RNDADDTOENTCNT, 8*len(entropy)), unix.IoctlSetInt(int(random.Fd()), unix.RNDRESEEDCRNG, 0))
}

// EnterRoot makes the root the image under an overlay on the VM's own disk, and returns that disk's
// top folder, which no path then leads to.
func EnterRoot() (*os.File, error) {
	image, imageErr := port.Disk(agentwire.ImageSerial)
	disk, diskErr := port.Disk(agentwire.DiskSerial)
	if err := errors.Join(imageErr, diskErr); err != nil {
		return nil, err
	}
	err := mountAll(
		mount{"ext4", image, "/image", unix.MS_RDONLY, ""},
		mount{"ext4", disk, "/disk", 0, diskOptions},
	)
	if err != nil {
		return nil, err
	}
	top, err := os.Open("/disk")
	if err == nil {
		grow(top, disk)
	}
	if err := errors.Join(err, os.MkdirAll("/disk/upper", 0o755), os.MkdirAll("/disk/work", 0o755)); err != nil {
		return nil, err
	}
	err = mountAll(
		mount{kind: "overlay", target: "/new", options: "lowerdir=/image,upperdir=/disk/upper,workdir=/disk/work,redirect_dir=on,xino=on"},
		mount{source: "/dev", target: "/new/dev", flags: unix.MS_MOVE},
		mount{source: "/proc", target: "/new/proc", flags: unix.MS_MOVE},
		mount{source: "/sys", target: "/new/sys", flags: unix.MS_MOVE},
	)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(unix.Chdir("/new"), unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot("."), unix.Chdir("/")); err != nil {
		return nil, fmt.Errorf("changing root: %w", err)
	}
	return top, furnish()
}

// furnish adds what programs expect of any Linux system.
func furnish() error {
	if os.Mkdir("/tmp", 0) == nil {
		_ = os.Chmod("/tmp", 0o777|os.ModeSticky) // It was made a moment ago.
	}
	return errors.Join(
		mountAll(
			mount{kind: "devpts", target: "/dev/pts", flags: unix.MS_NOSUID | unix.MS_NOEXEC, options: "gid=5,mode=620,ptmxmode=666"},
			mount{kind: "tmpfs", target: "/dev/shm", flags: unix.MS_NOSUID | unix.MS_NODEV},
			mount{kind: "tmpfs", target: "/run", flags: unix.MS_NOSUID | unix.MS_NODEV, options: "mode=755"},
			mount{kind: "cgroup2", target: "/sys/fs/cgroup", flags: inert},
		),
		offerModules(),
		os.Symlink("/proc/self/fd", "/dev/fd"),
		os.Symlink("fd/0", "/dev/stdin"), os.Symlink("fd/1", "/dev/stdout"), os.Symlink("fd/2", "/dev/stderr"),
	)
}
