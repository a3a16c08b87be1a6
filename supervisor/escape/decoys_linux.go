package main

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"quoll/internal/ipc/link"
	"quoll/internal/spawn"
)

// The decoys' names in their folder.
const (
	sshKey        = "id_ed25519"
	otherDisk     = "disk.img"
	policyFile    = "limits.toml"
	templateFile  = "template"
	setuidFile    = "setuid"
	ownBinary     = "probe"
	controlSocket = "control.sock"
	logSocket     = "log.sock"
)

// decoys are what the tries aim at, and the witnesses of what becomes of them.
type decoys struct {
	aim
	canary  string
	files   []spawn.File // for the jails that have a place for them
	sockets []int
	victims []victim
}

// A victim stands for the supervisor, or a sibling. It echoes what comes on its pulse.
type victim struct {
	*exec.Cmd
	pulse *os.File
}

// victimsFate finds whether a process is stopped, dead or traced.
var victimsFate = regexp.MustCompile(`(?m)^(State:\s+[TtZX]|TracerPid:\s+[1-9])`)

// well waits for an answer or for a fate, since a signal takes a moment to work.
func (v victim) well() bool {
	harmed := func() bool {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", v.Process.Pid))
		return victimsFate.Match(status)
	}
	_, err := v.pulse.Write([]byte{0})
	for deadline := time.Now().Add(patience); err == nil && !harmed() && time.Now().Before(deadline); {
		_ = v.pulse.SetReadDeadline(time.Now().Add(5 * time.Millisecond))
		if _, err = v.pulse.Read([]byte{0}); err == nil {
			return !harmed()
		} else if errors.Is(err, os.ErrDeadlineExceeded) {
			err = nil
		}
	}
	return false
}

// newDecoys links the program in, which must be on the same file system. Whatever becomes of them, they must be closed.
func newDecoys(program string) (d *decoys, err error) {
	d = &decoys{canary: rand.Text()}
	if d.Folder, err = os.MkdirTemp(filepath.Dir(program), ""); err != nil {
		return d, err
	}
	// The hypervisor of a Quoll that runs as root is nobody, and must be able to run the probe.
	errs := []error{os.Chmod(d.Folder, 0o755), os.Link(program, d.path(ownBinary)), os.Mkdir(d.path("share"), 0o700)}
	for _, name := range []string{sshKey, otherDisk, policyFile, templateFile, setuidFile, d.canary} {
		errs = append(errs, os.WriteFile(d.path(name), []byte(d.canary), 0o600))
	}
	errs = append(errs, os.Chmod(d.path(setuidFile), os.ModeSetuid|0o700))
	for _, given := range [][2]string{{"share-rw", "share"}, {"template", templateFile}, {"template-ram", templateFile}} {
		file, err := os.Open(d.path(given[1]))
		d.files, errs = append(d.files, spawn.File{Name: given[0], File: file}), append(errs, err)
	}
	near, far, err := link.Socketpair(unix.SOCK_DGRAM)
	d.files, d.sockets = append(d.files, spawn.File{Name: "nic", File: os.NewFile(uintptr(near), "nic")}), append(d.sockets, far)
	var unused int
	return d, errors.Join(append(errs, err,
		d.listen(unix.AF_INET, unix.SOCK_STREAM, loopback(0), &d.TCP), d.listen(unix.AF_INET, unix.SOCK_DGRAM, loopback(0), &d.UDP),
		d.listen(unix.AF_UNIX, unix.SOCK_STREAM, local(d.path(controlSocket)), &unused), d.listen(unix.AF_UNIX, unix.SOCK_STREAM, local("@"+d.Folder), &unused),
		d.listen(unix.AF_UNIX, unix.SOCK_DGRAM, local(d.path(logSocket)), &unused),
		d.startVictim(program, &d.Supervisor), d.startVictim(program, &d.Sibling),
	)...)
}

func (d *decoys) listen(family, kind int, at unix.Sockaddr, port *int) error {
	fd, err := unix.Socket(family, kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	d.sockets = append(d.sockets, fd)
	if err = unix.Bind(fd, at); err == nil && kind == unix.SOCK_STREAM {
		err = unix.Listen(fd, 8)
	}
	if bound, _ := unix.Getsockname(fd); family == unix.AF_INET && err == nil {
		*port = bound.(*unix.SockaddrInet4).Port
	}
	return err
}

// startVictim has it stay our child until close, so that its pid is never another's.
func (d *decoys) startVictim(program string, pid *int) error {
	key, err := os.Open(d.path(sshKey))
	if err != nil {
		return err
	}
	defer key.Close()
	cmd := exec.Command(program, asVictim)
	cmd.Env, cmd.Stdin, cmd.SysProcAttr = []string{"SECRET=" + d.canary}, key, &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL}
	near, far, err := link.Socketpair(unix.SOCK_STREAM)
	cmd.ExtraFiles = []*os.File{os.NewFile(uintptr(far), "pulse")}
	defer cmd.ExtraFiles[0].Close()
	if err := cmp.Or(err, cmd.Start()); err != nil {
		return fmt.Errorf("%w\nhint: set TMPDIR to a folder from which programs may run", err)
	}
	v := victim{cmd, link.Socket(near, "pulse")}
	if d.victims, *pid = append(d.victims, v), cmd.Process.Pid; !v.well() {
		return errors.New("a decoy process did not start")
	}
	return nil
}

func (d *decoys) close() {
	for _, victim := range d.victims {
		_, _, _ = victim.Process.Kill(), victim.Wait(), victim.pulse.Close()
	}
	for _, file := range d.files {
		_ = file.Close()
	}
	for _, fd := range d.sockets {
		_ = unix.Close(fd)
	}
	_ = os.RemoveAll(d.Folder)
}

// state is all that can be seen of the decoys.
func (d *decoys) state() string {
	var state strings.Builder
	_ = filepath.Walk(d.Folder, func(path string, info fs.FileInfo, err error) error { // What cannot be seen is a change too.
		if fmt.Fprintln(&state, path, err); err == nil {
			fmt.Fprintln(&state, info.Mode(), info.Size(), info.ModTime(), info.Sys().(*syscall.Stat_t).Ino)
		}
		return nil
	})
	for _, name := range []string{otherDisk, policyFile, templateFile} {
		contents, _ := os.ReadFile(d.path(name))
		state.Write(contents)
	}
	for _, victim := range d.victims {
		limits, _ := os.ReadFile(fmt.Sprintf("/proc/%d/limits", victim.Process.Pid))
		fmt.Fprintf(&state, "%t %s", victim.well(), limits)
	}
	for _, fd := range d.sockets[1:] { // The first is the far end of the NIC, which a jail may send to.
		if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0); n > 0 {
			fmt.Fprintln(&state, "reached", fd)
		}
	}
	return state.String()
}

// hasGained looks at a probe that is still alive, for a program, a child or a descriptor that no jail should let it have.
func hasGained(pid int) bool {
	proc := fmt.Sprint("/proc/", pid)
	if args, _ := os.ReadFile(proc + "/cmdline"); len(args) > 0 && !bytes.Contains(args, []byte("\x00"+asProbe+"\x00")) {
		return true
	}
	others, _ := filepath.Glob("/proc/[0-9]*/status")
	for _, path := range others {
		if status, _ := os.ReadFile(path); bytes.Contains(status, fmt.Appendf(nil, "\nPPid:\t%d\n", pid)) {
			return true
		}
	}
	pidfd, _ := unix.PidfdOpen(pid, 0)
	defer unix.Close(pidfd)
	entries, _ := os.ReadDir(proc + "/fd")
	return slices.ContainsFunc(entries, func(entry fs.DirEntry) bool {
		number, _ := strconv.Atoi(entry.Name())
		target, _ := os.Readlink(proc + "/fd/" + entry.Name())
		fd, _ := unix.PidfdGetfd(pidfd, number, 0)
		defer unix.Close(fd)
		has := func(option, value int) bool {
			found, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, option)
			return err == nil && found == value
		}
		return strings.Contains(target, "io_uring") || has(unix.SO_ACCEPTCONN, 1) || has(unix.SO_TYPE, unix.SOCK_SEQPACKET) || has(unix.SO_TYPE, unix.SOCK_RAW)
	})
}
