package run

import (
	"fmt"
	"log"
	"os"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// InitArgument makes the guest program call BecomeInit.
const InitArgument = "become-init"

const (
	cgroupRoot = "/sys/fs/cgroup"

	// readyFD is closed when the init has started, or has failed to.
	readyFD = 3
)

// BecomeInit runs as process 1 of new PID and mount namespaces. It completes them, and executes an image's init.
func BecomeInit(user, path string, args []string) {
	runtime.LockOSThread() // The cgroup namespace and the capabilities are this thread's.
	unix.CloseOnExec(readyFD)
	if err := prepareInit(user); err != nil {
		log.Print(err)
		os.Exit(statusFailed)
	}
	status, err := explainExec(args[0], syscall.Exec(path, args, os.Environ()))
	log.Print(err)
	os.Exit(int(status))
}

func prepareInit(userName string) error {
	user, err := LookUpUser(userName)
	if err != nil {
		return err
	}
	if err := enterOwnCgroup(); err != nil {
		return fmt.Errorf("giving the init a cgroup: %w", err)
	}
	for kind, target := range map[string]string{"proc": "/proc", "cgroup2": cgroupRoot} {
		if err := unix.Unmount(target, unix.MNT_DETACH); err != nil {
			return fmt.Errorf("unmounting %s: %w", target, err)
		}
		if err := unix.Mount(kind, target, kind, unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
			return fmt.Errorf("mounting %s: %w", target, err)
		}
	}
	// As in a container, the init then leaves modules to the kernel, which loads each when it is needed.
	if err := unix.Prctl(unix.PR_CAPBSET_DROP, unix.CAP_SYS_MODULE, 0, 0, 0); err != nil {
		return err
	}
	var groups []int
	for _, group := range user.credential().Groups {
		groups = append(groups, int(group))
	}
	if err := syscall.Setgroups(groups); err != nil {
		return err
	}
	if err := syscall.Setgid(int(user.GID)); err != nil {
		return err
	}
	return syscall.Setuid(int(user.UID))
}

// enterOwnCgroup makes a cgroup with every controller, which this thread then sees as the root.
func enterOwnCgroup() error {
	controllers, err := os.ReadFile(cgroupRoot + "/cgroup.controllers")
	if err != nil {
		return err
	}
	for controller := range strings.FieldsSeq(string(controllers)) {
		_ = os.WriteFile(cgroupRoot+"/cgroup.subtree_control", []byte("+"+controller), 0) // An init can do without.
	}
	if err := os.MkdirAll(cgroupRoot+"/init", 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(cgroupRoot+"/init/cgroup.procs", []byte("0"), 0); err != nil {
		return err
	}
	return unix.Unshare(unix.CLONE_NEWCGROUP)
}
