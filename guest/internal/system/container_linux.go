package system

import (
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// This file gives an image what it would have under a container engine.

// containerSysctls let any user bind a low port and send a ping, as Docker does.
var containerSysctls = map[string]string{
	"net/ipv4/ip_unprivileged_port_start": "0",
	"net/ipv4/ping_group_range":           "0 2147483647",
}

// relaxKernel leaves out what the kernel lacks.
func relaxKernel() {
	for name, value := range containerSysctls {
		_ = os.WriteFile("/proc/sys/"+name, []byte(value), 0)
	}
	_ = os.Chmod("/dev/fuse", 0o666)
}

// mountRun makes /run a tmpfs that starts with the image's own files there, such as a server's directory for sockets.
func mountRun() error {
	covered, openErr := os.OpenRoot("/run")
	err := mountAll(mount{kind: "tmpfs", target: "/run", flags: unix.MS_NOSUID | unix.MS_NODEV, options: "mode=755"})
	if openErr != nil {
		return err // The image has none.
	}
	defer covered.Close()
	if err != nil {
		return err
	}
	return fs.WalkDir(covered.FS(), ".", func(name string, _ fs.DirEntry, err error) error {
		if filepath.Join("/run", name) == RunDir {
			return fs.SkipDir
		}
		if err == nil {
			err = copyToRun(covered, name)
		}
		if err != nil {
			log.Print("keeping the image's /run: ", err)
		}
		return nil
	})
}

// copyToRun copies one directory, file or link, with its owner and mode. It leaves out any other kind.
func copyToRun(from *os.Root, name string) error {
	info, err := from.Lstat(name)
	if err != nil {
		return err
	}
	path := filepath.Join("/run", name)
	stat := info.Sys().(*syscall.Stat_t)
	switch info.Mode().Type() {
	case fs.ModeDir:
		err = os.MkdirAll(path, 0o700)
	case 0:
		var data []byte
		if data, err = from.ReadFile(name); err == nil {
			err = os.WriteFile(path, data, 0o600)
		}
	case fs.ModeSymlink:
		target, err := from.Readlink(name)
		if err != nil {
			return err
		}
		return os.Symlink(target, path)
	default:
		return nil
	}
	if err != nil {
		return err
	}
	if err := os.Chown(path, int(stat.Uid), int(stat.Gid)); err != nil {
		return err
	}
	return unix.Chmod(path, stat.Mode&0o7777)
}

// addMountTable gives df and mount their file, unless the image has one.
func addMountTable() {
	_ = os.MkdirAll("/etc", 0o755) // A full disk must not stop the boot.
	_ = os.Symlink("/proc/mounts", "/etc/mtab")
}
