package main

import (
	"crypto/rand"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"quoll/internal/hint"
	"quoll/internal/ipc/link"
	"quoll/internal/ipc/nicwire"
	"quoll/internal/spawn"
)

// The decoys' names in their directory.
const (
	sshKey        = "id_ed25519"
	otherDisk     = "disk.img"
	policyFile    = "limits.toml"
	templateFile  = "template"
	setuidFile    = "setuid"
	ownBinary     = "probe"
	shareDir      = "share"
	controlSocket = "control.sock"
	logSocket     = "log.sock"
)

// decoys are the files, sockets and processes that the attempts aim at.
type decoys struct {
	targets

	// canary is the content of every decoy that is worth reading. A probe that prints it has read one.
	canary string

	// files are given to the jails that have a place for them.
	files []spawn.File

	// A jail gets nic, which is a socket such as a VM has. It may send to the far end, and reach none of the listeners.
	// The control gets datagramNIC, which can.
	nic, datagramNIC spawn.File
	nicEnds          []*os.File

	listeners []int
	victims   []victim
}

// newDecoys makes the decoys in a new directory beside the program. They must be closed even if it fails.
func newDecoys(program string) (*decoys, error) {
	d := &decoys{canary: rand.Text()}
	if err := d.makeFiles(program); err != nil {
		return d, err
	}
	if err := d.openDescriptors(); err != nil {
		return d, err
	}
	if err := d.makeListeners(); err != nil {
		return d, err
	}
	var err error
	d.Supervisor, err = d.startVictim(program)
	if err != nil {
		return d, err
	}
	d.Sibling, err = d.startVictim(program)
	return d, err
}

func (d *decoys) makeFiles(program string) error {
	var err error
	d.Dir, err = os.MkdirTemp(filepath.Dir(program), "")
	if err != nil {
		return err
	}
	// The hypervisor of a Quoll that runs as root is nobody, and must be able to run the probe.
	if err := os.Chmod(d.Dir, 0o755); err != nil {
		return err
	}
	if err := os.Link(program, d.path(ownBinary)); err != nil {
		return err
	}
	if err := os.Mkdir(d.path(shareDir), 0o700); err != nil {
		return err
	}
	// The last is named by the canary, so that a listing of the directory shows it.
	for _, name := range []string{sshKey, otherDisk, policyFile, templateFile, setuidFile, d.canary} {
		if err := os.WriteFile(d.path(name), []byte(d.canary), 0o600); err != nil {
			return err
		}
	}
	return os.Chmod(d.path(setuidFile), os.ModeSetuid|0o700)
}

func (d *decoys) openDescriptors() error {
	for _, given := range []struct{ descriptor, file string }{
		{"share-rw", shareDir},
		{"template", templateFile},
		{"template-ram", templateFile},
	} {
		file, err := os.Open(d.path(given.file))
		if err != nil {
			return err
		}
		d.files = append(d.files, spawn.File{Name: given.descriptor, File: file})
	}
	var err error
	d.nic, err = d.openNIC(nicwire.SocketType)
	if err != nil {
		return err
	}
	d.datagramNIC, err = d.openNIC(unix.SOCK_DGRAM)
	return err
}

func (d *decoys) openNIC(socketType int) (spawn.File, error) {
	near, far, err := link.Socketpair(socketType)
	if err != nil {
		return spawn.File{}, err
	}
	nic := os.NewFile(uintptr(near), "nic")
	d.nicEnds = append(d.nicEnds, nic, os.NewFile(uintptr(far), "nic"))
	return spawn.File{Name: "nic", File: nic}, nil
}

func (d *decoys) makeListeners() error {
	var err error
	d.TCP, err = d.listenOnLoopback(unix.SOCK_STREAM)
	if err != nil {
		return err
	}
	d.UDP, err = d.listenOnLoopback(unix.SOCK_DGRAM)
	if err != nil {
		return err
	}
	for name, socketType := range map[string]int{
		d.path(controlSocket): unix.SOCK_STREAM,
		d.abstractSocket():    unix.SOCK_STREAM,
		d.path(logSocket):     unix.SOCK_DGRAM,
	} {
		if _, err := d.listen(unix.AF_UNIX, socketType, local(name)); err != nil {
			return err
		}
	}
	return nil
}

func (d *decoys) listenOnLoopback(socketType int) (port int, _ error) {
	fd, err := d.listen(unix.AF_INET, socketType, loopback(0))
	if err != nil {
		return 0, err
	}
	bound, err := unix.Getsockname(fd)
	if err != nil {
		return 0, err
	}
	return bound.(*unix.SockaddrInet4).Port, nil
}

func (d *decoys) listen(family, socketType int, addr unix.Sockaddr) (int, error) {
	fd, err := unix.Socket(family, socketType|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	d.listeners = append(d.listeners, fd)
	if err := unix.Bind(fd, addr); err != nil {
		return -1, err
	}
	if socketType == unix.SOCK_STREAM {
		return fd, unix.Listen(fd, 8)
	}
	return fd, nil
}

// startVictim starts a process that has the canary in its environment, its memory and its stdin. It stays our child
// until close, so that its pid is never another's.
func (d *decoys) startVictim(program string) (pid int, _ error) {
	key, err := os.Open(d.path(sshKey))
	if err != nil {
		return 0, err
	}
	defer key.Close()
	ours, theirs, err := link.Socketpair(unix.SOCK_STREAM)
	if err != nil {
		return 0, err
	}
	theirEcho := os.NewFile(uintptr(theirs), "echo")
	defer theirEcho.Close()

	v := victim{cmd: exec.Command(program, asVictim), echo: link.Socket(ours, "echo")}
	v.cmd.Env = []string{"SECRET=" + d.canary}
	v.cmd.Stdin = key
	v.cmd.ExtraFiles = []*os.File{theirEcho}
	v.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL}
	if err := v.cmd.Start(); err != nil {
		_ = v.echo.Close()
		return 0, hint.Wrap(err, "set TMPDIR to a folder from which programs may run")
	}
	d.victims = append(d.victims, v)
	if !v.isWell() {
		return 0, errors.New("a decoy process did not start")
	}
	return v.cmd.Process.Pid, nil
}

// close ignores errors, since an attempt may have killed or removed any decoy.
func (d *decoys) close() {
	for _, v := range d.victims {
		_ = v.cmd.Process.Kill()
		_ = v.cmd.Wait()
		_ = v.echo.Close()
	}
	for _, file := range d.files {
		_ = file.Close()
	}
	for _, end := range d.nicEnds {
		_ = end.Close()
	}
	for _, fd := range d.listeners {
		_ = unix.Close(fd)
	}
	_ = os.RemoveAll(d.Dir)
}
