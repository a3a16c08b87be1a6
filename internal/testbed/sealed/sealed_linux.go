// Package sealed runs a test binary where it can harm nothing: as an unprivileged user, in PID,
// mount and network namespaces of its own, with no way out.
package sealed

import (
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Stand-ins that exist only inside. A server can listen on any address of the three ranges.
const (
	PublicRange  = "203.0.113.0/24"
	PublicRange6 = "2001:db8::/64"
	PrivateRange = "10.99.0.0/16"

	// OwnAddress is public, and is an address of the host's.
	OwnAddress = "198.51.100.1"

	// Resolver is the name server in /etc/resolv.conf. Nothing listens there unless a test does.
	Resolver = "127.0.0.53"
)

// SmallDisk is a file system in the folder that Enter returns, which a test can fill.
const SmallDisk = "small"

// FixedDirectory is writable, and has the same path in every run, for stored state that holds absolute paths.
const FixedDirectory = "/etc/home"

// testUser is who the tests run as if root starts them.
const testUser = 64123

const (
	stageVariable  = "QUOLL_SEALED_STAGE"
	folderVariable = "QUOLL_SEALED_FOLDER"
)

// Enter returns only in the sealed process, with the folder that prepare has filled. prepare runs
// before, as whoever started the tests, and exitStatus leave its files readable by all.
func Enter(prepare func(folder string) error) string {
	switch os.Getenv(stageVariable) {
	case "":
		os.Exit(exitStatus(runOutside(prepare)))
	case "init":
		os.Exit(exitStatus(runInit()))
	}
	return os.Getenv(folderVariable)
}

func exitStatus(status int, err error) int {
	if err != nil {
		log.Print("cannot seal the tests: ", err)
		return 1
	}
	return status
}

func runOutside(prepare func(string) error) (int, error) {
	folder, err := os.MkdirTemp("/var/tmp", "quoll-test-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(folder)
	program, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		return 0, err
	}
	unix.Umask(0o022)
	scratch := filepath.Join(folder, "tmp")
	if err := os.Chmod(folder, 0o755); err != nil {
		return 0, err
	}
	if err := os.WriteFile(filepath.Join(folder, "test"), program, 0o755); err != nil {
		return 0, err
	}
	if err := os.Mkdir(scratch, 0o755); err != nil {
		return 0, err
	}
	if err := prepare(folder); err != nil {
		return 0, err
	}
	if err := makeEtc(folder); err != nil {
		return 0, err
	}
	if os.Geteuid() == 0 {
		if err := os.Chown(scratch, testUser, testUser); err != nil {
			return 0, err
		}
	}
	env := []string{
		stageVariable + "=init",
		folderVariable + "=" + folder,
		"TMPDIR=" + scratch,
		"PATH=" + os.Getenv("PATH"),
		"CI=" + os.Getenv("CI"),
	}
	return runToEnd(folder, &syscall.ProcAttr{Dir: folder, Env: env, Files: []uintptr{0, 1, 2}, Sys: Namespaces()})
}

// makeEtc makes an /etc with none of the host's settings, in which tests can write quoll/limits.toml, hosts and
// resolv.conf.
func makeEtc(folder string) error {
	for _, dir := range []string{FixedDirectory, "/etc/quoll"} {
		path := filepath.Join(folder, dir)
		if err := os.MkdirAll(path, 0o755); err != nil {
			return err
		}
		if err := os.Chmod(path, 0o777); err != nil {
			return err
		}
	}
	libraries, _ := os.ReadFile("/etc/ld.so.cache") // The loader can do without.
	// ssh-keygen refuses a user who has no name.
	users := fmt.Sprintf("tester:x:%d:%[1]d::/:/bin/sh\n", testUser) +
		fmt.Sprintf("starter:x:%d:%d::/:/bin/sh\n", os.Geteuid(), os.Getegid())
	files := []struct {
		name, text string
		mode       os.FileMode
	}{
		{"passwd", users, 0o644},
		{"ld.so.cache", string(libraries), 0o644},
		{"resolv.conf", "nameserver " + Resolver + "\n", 0o666},
		{"hosts", "", 0o666},
	}
	for _, file := range files {
		path := filepath.Join(folder, "etc", file.name)
		if err := os.WriteFile(path, []byte(file.text), file.mode); err != nil {
			return err
		}
		if err := os.Chmod(path, file.mode); err != nil { // The umask has taken bits away.
			return err
		}
	}
	return nil
}

// AsSelfInUserNamespace has a child keep its ids in a new user namespace, with these capabilities there.
func AsSelfInUserNamespace(sys *syscall.SysProcAttr, capabilities ...uintptr) {
	sys.Cloneflags |= unix.CLONE_NEWUSER
	sys.UidMappings = []syscall.SysProcIDMap{{ContainerID: os.Geteuid(), HostID: os.Geteuid(), Size: 1}}
	sys.GidMappings = []syscall.SysProcIDMap{{ContainerID: os.Getegid(), HostID: os.Getegid(), Size: 1}}
	sys.AmbientCaps = capabilities
}

// ShedCapabilities drops the calling thread's capabilities, and locks the goroutine to that thread. A program that the
// goroutine goes on to run then has none.
func ShedCapabilities() error {
	runtime.LockOSThread()
	var none [2]unix.CapUserData
	return unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0])
}

// runInit is the namespaces' first process. When it ends, the kernel ends all that the tests left.
func runInit() (int, error) {
	if err := Furnish(); err != nil {
		return 0, err
	}
	if err := os.Mkdir(SmallDisk, 0o755); err != nil {
		return 0, err
	}
	if err := unix.Mount("small", SmallDisk, "tmpfs", 0, "size=64m"); err != nil {
		return 0, err
	}
	if err := unix.Mount("etc", "/etc", "", unix.MS_BIND, ""); err != nil {
		return 0, err
	}
	if err := os.Setenv(stageVariable, "tests"); err != nil {
		return 0, err
	}
	sys := &syscall.SysProcAttr{}
	if os.Geteuid() == 0 {
		sys.Credential = &syscall.Credential{Uid: testUser, Gid: testUser}
		var kvm unix.Stat_t
		if unix.Stat("/dev/kvm", &kvm) == nil && kvm.Gid != 0 {
			sys.Credential.Groups = []uint32{kvm.Gid}
		}
	} else if err := ShedCapabilities(); err != nil {
		return 0, err
	}
	attr := &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}, Sys: sys}
	return runToEnd(os.Getenv(folderVariable), attr)
}

// Namespaces returns the attributes that start a child in new network, mount and PID namespaces. The child can then
// call Furnish.
func Namespaces() *syscall.SysProcAttr {
	sys := &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID,
		Pdeathsig:  unix.SIGKILL,
	}
	if os.Geteuid() != 0 {
		AsSelfInUserNamespace(sys, unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN)
	}
	return sys
}

// Furnish gives new namespaces a /proc and the stand-in addresses. It changes nothing unless the caller is their
// first process.
func Furnish() error {
	if os.Getpid() != 1 {
		return errors.New("this process is not the first of new namespaces")
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("making mounts private: %w", err)
	}
	return errors.Join(
		unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""),
		os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0),
		os.WriteFile("/proc/sys/net/ipv6/ip_nonlocal_bind", []byte("1"), 0),
		makeNetwork(),
	)
}

func makeNetwork() error {
	loopback, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	own := &netlink.Addr{IPNet: &net.IPNet{IP: net.ParseIP(OwnAddress), Mask: net.CIDRMask(32, 32)}}
	errs := []error{netlink.LinkSetUp(loopback), netlink.AddrAdd(loopback, own)}
	for _, text := range []string{PublicRange, PublicRange6, PrivateRange} {
		_, network, _ := net.ParseCIDR(text)
		errs = append(errs, netlink.RouteAdd(&netlink.Route{
			LinkIndex: loopback.Attrs().Index,
			Dst:       network,
			Type:      unix.RTN_LOCAL,
			Table:     unix.RT_TABLE_LOCAL,
			Scope:     netlink.SCOPE_HOST,
		}))
	}
	return errors.Join(errs...)
}

// runToEnd runs the copy of the test binary. It leaves out the flag that names `go test`'s log file, which another
// user cannot write.
func runToEnd(folder string, attr *syscall.ProcAttr) (int, error) {
	args := slices.DeleteFunc(slices.Clone(os.Args), func(arg string) bool {
		return strings.HasPrefix(arg, "-test.testlogfile")
	})
	args[0] = filepath.Join(folder, "test")
	status, err := Run(args, attr)
	if err != nil {
		return 0, fmt.Errorf("%w; the tests need root, or unprivileged user namespaces", err)
	}
	return status, nil
}

// Run returns a program's exit status, and reaps orphans while it waits.
func Run(args []string, attr *syscall.ProcAttr) (int, error) {
	child, err := syscall.ForkExec(args[0], args, attr)
	if err != nil {
		return 0, err
	}
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, 0, nil)
		if pid == child {
			return status.ExitStatus(), nil
		}
		if err != nil && !errors.Is(err, unix.EINTR) {
			return 0, err
		}
	}
}
