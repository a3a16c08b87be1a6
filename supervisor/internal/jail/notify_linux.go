package jail

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// A watch answers one process's notifications, one at a time. No answer waits on anything.
type watch struct {
	listener   listener
	pid, pidfd int
	warden     Warden
	feigns     bool // it gets a listener to which nobody can connect, and a tkill that cannot leave it
	launched   bool // the launcher has had its one exec
}

// supervise takes the launcher's listener and answers it until the process has gone.
func supervise(process *os.Process, theirListener int, spec Spec) error {
	pidfd, err := unix.PidfdOpen(process.Pid, 0)
	if err != nil {
		return fmt.Errorf("pidfd_open: %w", err)
	}
	// This takes the same right as reading a connect's address will.
	fd, err := unix.PidfdGetfd(pidfd, theirListener, 0)
	if err != nil {
		_ = unix.Close(pidfd)
		return fmt.Errorf("the connect filter may not look into its own child: %w; "+
			"it needs kernel.yama.ptrace_scope at 0 or 1, and in a container CAP_SYS_PTRACE", err)
	}
	go (&watch{listener: listener(fd), pid: process.Pid, pidfd: pidfd, warden: spec.Warden, feigns: slices.Contains(spec.Program.Jail.Connects, "nobody")}).run()
	return nil
}

func (w *watch) run() {
	defer unix.Close(w.pidfd)
	defer unix.Close(int(w.listener))
	defer func() { _ = unix.PidfdSendSignal(w.pidfd, unix.SIGKILL, nil, 0) }() // Whatever ends the watch, nothing runs on unwatched.
	for w.listener.await() {
		// A receive fails if a signal has interrupted the call, which is then made again.
		if n, err := w.listener.receive(); err == nil && !w.answer(n) {
			w.warden.Violated(int(n.call))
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
func (w *watch) answer(n notification) bool {
	switch {
	case n.call == unix.SYS_CONNECT:
		_ = w.listener.respond(response{id: n.id, errno: -int32(w.connect(n))}) // The caller may have died.
	case w.feigns && (n.call == unix.SYS_BIND || n.call == unix.SYS_LISTEN):
		never, _ := unix.Eventfd(0, unix.EFD_CLOEXEC) // Without it, the call fails.
		defer unix.Close(never)
		_ = w.listener.respond(response{id: n.id, errno: -int32(errnoOf(w.listener.replace(n.id, never, int(int32(n.args[0])))))})
	case w.feigns && n.call == unix.SYS_TKILL:
		_ = w.listener.respond(response{id: n.id, errno: -int32(errnoOf(unix.Tgkill(w.pid, int(int32(n.args[0])), unix.Signal(n.args[1]))))})
	case n.call == unix.SYS_EXECVE && !w.launched:
		// The only CONTINUE there is. It is safe because no foreign code has run yet.
		w.launched = w.listener.respond(response{id: n.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}) == nil
	default:
		return false
	}
	return true
}
