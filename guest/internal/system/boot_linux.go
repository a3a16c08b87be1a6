// Package system does an init's work: mounts, modules, the clock, the network and power, and the settings of
// the guest's tools. It trusts the host, and assumes nothing of the image.
package system

import (
	"cmp"
	"fmt"
	"log"
	"os"

	"golang.org/x/sys/unix"

	"quoll/guest/internal/phases"
	"quoll/guest/internal/port"
	"quoll/internal/ipc/agentwire"
	"quoll/schemas/agent"
)

type mount struct {
	kind, source, target string
	flags                uintptr
	options              string
}

const noSuidDevExec = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

// do makes the target too, if it is missing.
func (m mount) do() error {
	if err := os.MkdirAll(m.target, 0o755); err != nil {
		return err
	}
	return unix.Mount(cmp.Or(m.source, m.kind), m.target, m.kind, m.flags, m.options)
}

func mountAll(mounts ...mount) error {
	for _, m := range mounts {
		if err := m.do(); err != nil {
			return fmt.Errorf("mounting %s: %w", m.target, err)
		}
	}
	return nil
}

// Boot does all that is the same for every VM, and so can be in a template.
func Boot() error {
	phases.Mark(agent.Phase_kernel)
	err := mountAll(
		mount{kind: "devtmpfs", target: "/dev", flags: unix.MS_NOSUID, options: "mode=755"},
		mount{kind: "proc", target: "/proc", flags: noSuidDevExec},
		mount{kind: "sysfs", target: "/sys", flags: noSuidDevExec},
	)
	if err != nil {
		return err
	}
	if err := loadDrivers(); err != nil {
		return err
	}
	phases.Mark(agent.Phase_drivers)
	if err := startNetwork(); err != nil {
		return fmt.Errorf("setting up the network: %w", err)
	}
	if err := addStandardDevices(); err != nil {
		return err
	}
	relaxKernel()
	phases.Mark(agent.Phase_network)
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
	if _, err := random.Write(entropy); err != nil {
		return err
	}
	fd := int(random.Fd())
	if err := unix.IoctlSetPointerInt(fd, unix.RNDADDTOENTCNT, 8*len(entropy)); err != nil {
		return err
	}
	return unix.IoctlSetInt(fd, unix.RNDRESEEDCRNG, 0)
}

// EnterRoot changes the root to an overlay of the VM's own disk on the image. It returns that disk's top directory,
// which no path then leads to.
func EnterRoot(setup agent.Setup) (*os.File, error) {
	top, err := mountDisks()
	if err != nil {
		return nil, err
	}
	phases.Mark(agent.Phase_disks)
	if err := followImage("/disk", setup); err != nil {
		return nil, fmt.Errorf("moving the disk to another image: %w", err)
	}
	for _, dir := range []string{"/disk/upper", "/disk/work"} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return nil, err
		}
	}
	const layers = "lowerdir=/image,upperdir=/disk/upper,workdir=/disk/work"
	err = mountAll(
		mount{kind: "overlay", target: "/new", options: layers + ",redirect_dir=on,xino=on"},
		mount{source: "/dev", target: "/new/dev", flags: unix.MS_MOVE},
		mount{source: "/proc", target: "/new/proc", flags: unix.MS_MOVE},
		mount{source: "/sys", target: "/new/sys", flags: unix.MS_MOVE},
	)
	if err != nil {
		return nil, err
	}
	if err := switchRoot("/new"); err != nil {
		return nil, fmt.Errorf("changing root: %w", err)
	}
	return top, addStandardFiles()
}

// mountDisks mounts the image at /image and the VM's own disk at /disk, and returns the latter.
func mountDisks() (*os.File, error) {
	image, err := port.Disk(agentwire.ImageSerial)
	if err != nil {
		return nil, err
	}
	disk, err := port.Disk(agentwire.DiskSerial)
	if err != nil {
		return nil, err
	}
	err = mountAll(
		mount{kind: "ext4", source: image, target: "/image", flags: unix.MS_RDONLY},
		mount{kind: "ext4", source: disk, target: "/disk", options: diskOptions},
	)
	if err != nil {
		return nil, err
	}
	top, err := os.Open("/disk")
	if err != nil {
		return nil, err
	}
	if err := grow(top, disk); err != nil {
		log.Print("growing the disk: ", err) // The guest runs with the space that it had.
	}
	return top, nil
}

func switchRoot(dir string) error {
	if err := unix.Chdir(dir); err != nil {
		return err
	}
	if err := unix.Mount(".", "/", "", unix.MS_MOVE, ""); err != nil {
		return err
	}
	if err := unix.Chroot("."); err != nil {
		return err
	}
	return unix.Chdir("/")
}

var deviceSymlinks = map[string]string{
	"/dev/core":   "/proc/kcore",
	"/dev/fd":     "/proc/self/fd",
	"/dev/stdin":  "fd/0",
	"/dev/stdout": "fd/1",
	"/dev/stderr": "fd/2",
}

// addStandardDevices adds what programs expect of any Linux system under /dev and /sys, which later move to the new
// root.
func addStandardDevices() error {
	const terminalOptions = "gid=5,mode=620,ptmxmode=666"
	err := mountAll(
		mount{kind: "devpts", target: "/dev/pts", flags: unix.MS_NOSUID | unix.MS_NOEXEC, options: terminalOptions},
		mount{kind: "tmpfs", target: "/dev/shm", flags: unix.MS_NOSUID | unix.MS_NODEV},
		mount{kind: "mqueue", target: "/dev/mqueue", flags: noSuidDevExec},
		mount{kind: "cgroup2", target: "/sys/fs/cgroup", flags: noSuidDevExec},
	)
	if err != nil {
		return err
	}
	for name, target := range deviceSymlinks {
		if err := os.Symlink(target, name); err != nil {
			return err
		}
	}
	return addModuleDevices()
}

// addStandardFiles adds the rest of that.
func addStandardFiles() error {
	if err := os.Mkdir("/tmp", 0); err == nil {
		_ = os.Chmod("/tmp", 0o777|os.ModeSticky) // It was made a moment ago.
	}
	if err := mountRun(); err != nil {
		return err
	}
	addMountTable()
	return enableModprobe()
}
