package run

import (
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"quoll/schemas/agent"
)

// The real-time signals, as the C library numbers them.
const (
	firstRealTimeSignal = 34
	lastRealTimeSignal  = 64

	// systemdHalt is SIGRTMIN+3. On SIGTERM, systemd only executes itself again.
	systemdHalt = syscall.Signal(firstRealTimeSignal + 3)
)

// initTimeout bounds the wait of a command for an init that the host has announced.
const initTimeout = 30 * time.Second

// An OwnCommand is the command that a VM was made for. If it is an init, it is process 1 of namespaces of its own,
// and later commands join those.
type OwnCommand struct {
	// isAwaited says that the host starts it by itself, at once.
	isInit, isAwaited bool

	// started is closed once process is set, or the command has failed to start.
	started    chan struct{}
	noteStart  func()
	process    *process
	stopSignal syscall.Signal
}

// NewOwnCommand returns that of a guest which has just been set up.
func NewOwnCommand(setup agent.Setup) *OwnCommand {
	o := &OwnCommand{
		isInit:     setup.Init,
		isAwaited:  setup.Unattended,
		stopSignal: parseSignal(setup.StopSignal),
		started:    make(chan struct{}),
	}
	o.noteStart = sync.OnceFunc(func() { close(o.started) })
	return o
}

// parseSignal takes what Docker does: a number, or a name with or without SIG. It returns zero for anything else.
func parseSignal(text string) syscall.Signal {
	name := strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(text)), "SIG")
	base := 0
	if offset, found := strings.CutPrefix(name, "RTMIN"); found {
		base, name = firstRealTimeSignal, offset
	} else if offset, found := strings.CutPrefix(name, "RTMAX"); found {
		base, name = lastRealTimeSignal, offset
	}
	if name == "" {
		return syscall.Signal(base)
	}
	number, err := strconv.Atoi(name)
	if err != nil {
		return unix.SignalNum("SIG" + name)
	}
	number += base
	if number < 1 || number > lastRealTimeSignal {
		return 0
	}
	return syscall.Signal(number)
}

// startedProcess returns nil if the command has not come yet, or has failed to start.
func (o *OwnCommand) startedProcess() *process {
	select {
	case <-o.started:
		return o.process
	default:
		return nil
	}
}

// Stop sends the command its stop signal, and waits up to timeout for its end. It leaves a command that takes SIGTERM
// and is no init to end with all other programs.
func (o *OwnCommand) Stop(reaper *Reaper, timeout time.Duration) {
	p := o.startedProcess()
	if p == nil || !o.isInit && o.stopSignal == 0 {
		return
	}
	if p.terminal && !o.isInit {
		p.signalForeground(o.stopSignal) // Its leader passes on only some signals.
	} else {
		reaper.signal(p.pid, o.signalToStop())
	}
	deadline := time.Now().Add(timeout)
	for reaper.isRunning(p.pid) && time.Now().Before(deadline) {
		time.Sleep(20 * time.Millisecond)
	}
}

// signalToStop looks at what the init is now, since a script may have come before it.
func (o *OwnCommand) signalToStop() syscall.Signal {
	if o.stopSignal != 0 {
		return o.stopSignal
	}
	program, _ := os.Readlink("/proc/" + strconv.Itoa(o.process.pid) + "/exe") // It may have ended.
	if filepath.Base(program) == "systemd" {
		return systemdHalt
	}
	return unix.SIGTERM
}

// startInit returns once the init's namespaces are ready to be joined.
func startInit(reaper *Reaper, user, path string, args []string, attr *syscall.ProcAttr) (
	int, <-chan syscall.WaitStatus, error,
) {
	ready, childsEnd, err := os.Pipe()
	if err != nil {
		return 0, nil, err
	}
	defer ready.Close()
	attr.Files = append(attr.Files, childsEnd.Fd())
	attr.Env = append([]string{"container=quoll"}, attr.Env...) // systemd then leaves the machine itself alone.
	attr.Sys.Credential = nil
	attr.Sys.Cloneflags = unix.CLONE_NEWPID | unix.CLONE_NEWNS
	pid, exited, err := reaper.StartOwnProgram(append([]string{InitArgument, user, path}, args...), attr)
	closeAll(childsEnd)
	_, _ = io.Copy(io.Discard, ready) // Its end is the news.
	return pid, exited, err
}

// openInit returns a pidfd of the init, or -1 if none runs.
func (o *OwnCommand) openInit(reaper *Reaper) int {
	if o == nil || !o.isInit {
		return -1
	}
	if o.isAwaited {
		select {
		case <-o.started:
		case <-time.After(initTimeout):
		}
	}
	p := o.startedProcess()
	if p == nil || !reaper.isRunning(p.pid) {
		return -1
	}
	fd, err := unix.PidfdOpen(p.pid, 0)
	if err != nil {
		return -1
	}
	return fd
}

// inNamespacesOf calls work on a thread that has a process's mounts, and whose children have its PID namespace.
// The thread ends afterwards.
func inNamespacesOf(pidfd int, work func()) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() {
			// The main thread cannot end. While it is held here, the next try gets another.
			done <- inNamespacesOf(pidfd, work)
			runtime.UnlockOSThread()
			return
		}
		err := unix.Unshare(unix.CLONE_FS)
		if err == nil {
			err = unix.Setns(pidfd, unix.CLONE_NEWNS|unix.CLONE_NEWPID)
		}
		if err == nil {
			work()
		}
		done <- err
	}()
	return <-done
}
