// Package run runs the host's commands in the guest. It trusts the host, and assumes nothing of the image's
// accounts.
package run

import (
	"os"
	"os/signal"
	"sync"
	"syscall"

	"quoll/internal/ipc/agentwire"
)

// A Reaper waits for every process that init is the parent of, orphans included.
type Reaper struct {
	mu      sync.Mutex
	waiting map[int]chan<- syscall.WaitStatus
}

// NewReaper starts reaping. Nothing else in the process may wait for a child.
func NewReaper() *Reaper {
	r := &Reaper{waiting: map[int]chan<- syscall.WaitStatus{}}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGCHLD)
	// Go would exit on these, and the kernel panics when init exits.
	ignored := make(chan os.Signal, 1)
	signal.Notify(ignored, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGPIPE)
	go func() {
		for range signals {
			r.reap()
		}
	}()
	return r
}

func (r *Reaper) reap() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for {
		var status syscall.WaitStatus
		pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG, nil) // It fails if there is no child.
		if pid <= 0 {
			return
		}
		if waiter := r.waiting[pid]; waiter != nil {
			waiter <- status
			delete(r.waiting, pid)
		}
	}
}

// start holds the lock, so that the child cannot be reaped before it is known.
func (r *Reaper) start(path string, args []string, attr *syscall.ProcAttr) (int, <-chan syscall.WaitStatus, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	pid, err := syscall.ForkExec(path, args, attr)
	if err != nil {
		return 0, nil, err
	}
	exited := make(chan syscall.WaitStatus, 1)
	r.waiting[pid] = exited
	return pid, exited, nil
}

// StartOwnProgram runs the guest program again. The channel gets its status.
func (r *Reaper) StartOwnProgram(args []string, attr *syscall.ProcAttr) (int, <-chan syscall.WaitStatus, error) {
	return r.start(agentwire.OwnProgram, append([]string{"quoll-guest"}, args...), attr)
}

func (r *Reaper) isRunning(pid int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.waiting[pid] != nil
}

func (r *Reaper) signal(pid int, signal syscall.Signal)      { r.kill(pid, pid, signal) }
func (r *Reaper) signalGroup(pid int, signal syscall.Signal) { r.kill(pid, -pid, signal) }

// kill does nothing once the child has been reaped, since its pid may then be another's.
func (r *Reaper) kill(child, target int, signal syscall.Signal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.waiting[child] != nil {
		_ = syscall.Kill(target, signal) // It may just have exited.
	}
}
