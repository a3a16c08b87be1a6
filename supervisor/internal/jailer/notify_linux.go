package jailer

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// A monitor answers one process's seccomp notifications, one at a time. No answer waits on anything.
type monitor struct {
	listener listener
	pid      int
	pidfd    int
	handler  Handler

	// emulatesCalls is set if the policy connects to "nobody". The process's bind and listen then yield a
	// listener to which nobody can connect, and its tkill reaches only its own threads.
	emulatesCalls bool

	// launched is set once the launcher has had its one exec.
	launched bool
}

// startMonitor takes a copy of the launcher's seccomp listener, and answers it until the process has gone.
func startMonitor(process *os.Process, theirListener int, spec Spec) error {
	pidfd, err := unix.PidfdOpen(process.Pid, 0)
	if err != nil {
		return fmt.Errorf("pidfd_open: %w", err)
	}
	// This needs the same right as reading a connect's address will.
	fd, err := unix.PidfdGetfd(pidfd, theirListener, 0)
	if err != nil {
		_ = unix.Close(pidfd)
		return fmt.Errorf("the connect filter may not look into its own child: %w; "+
			"it needs kernel.yama.ptrace_scope at 0 or 1, and in a container CAP_SYS_PTRACE", err)
	}
	m := &monitor{
		listener:      listener(fd),
		pid:           process.Pid,
		pidfd:         pidfd,
		handler:       spec.Handler,
		emulatesCalls: slices.Contains(spec.Program.Jail.Connects, "nobody"),
	}
	go m.run()
	return nil
}

func (m *monitor) run() {
	defer unix.Close(m.pidfd)
	defer unix.Close(int(m.listener))
	// Whatever ends this loop, the process must not run on unmonitored. It may have ended already.
	defer func() { _ = unix.PidfdSendSignal(m.pidfd, unix.SIGKILL, nil, 0) }()
	for m.listener.await() {
		n, err := m.listener.receive()
		if err != nil {
			continue // A signal has interrupted the call, which is then made again.
		}
		if !m.answer(n) {
			m.handler.Violated(int(n.call))
			return
		}
	}
}

// await reports whether there is a notification, or false once the process has gone. On some
// kernels a receive would then block for ever.
func (l listener) await() bool {
	ready := []unix.PollFd{{Fd: int32(l), Events: unix.POLLIN}}
	for {
		if _, err := unix.Poll(ready, -1); !errors.Is(err, unix.EINTR) {
			return err == nil && ready[0].Revents&unix.POLLHUP == 0
		}
	}
}

// answer reports whether the call is one that a jailed process may ask of us.
func (m *monitor) answer(n notification) bool {
	switch {
	case n.call == unix.SYS_CONNECT:
		m.finish(n, m.connect(n))
	case m.emulatesCalls && (n.call == unix.SYS_BIND || n.call == unix.SYS_LISTEN):
		m.finish(n, m.emulateListener(n))
	case m.emulatesCalls && n.call == unix.SYS_TKILL:
		m.finish(n, errnoOf(unix.Tgkill(m.pid, n.intArg(0), unix.Signal(n.args[1]))))
	case n.call == unix.SYS_EXECVE && !m.launched:
		// This is the only call that is let through. That is safe because no foreign code has run yet.
		err := m.listener.respond(response{id: n.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE})
		m.launched = err == nil
	default:
		return false
	}
	return true
}

// finish ends the call with an errno, which is zero for success.
func (m *monitor) finish(n notification, errno unix.Errno) {
	_ = m.listener.respond(response{id: n.id, errno: -int32(errno)}) // The caller may have died.
}

// emulateListener replaces the caller's socket with a descriptor that never becomes readable.
func (m *monitor) emulateListener(n notification) unix.Errno {
	neverReady, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		return errnoOf(err)
	}
	defer unix.Close(neverReady)
	return errnoOf(m.listener.replace(n.id, neverReady, n.intArg(0)))
}
