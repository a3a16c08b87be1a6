// Package run runs the host's commands in the guest.
package run

import (
	"os"
	"os/signal"
	"sync"
	"syscall"
)

// A Reaper waits for every process that init is the parent of, orphans included.
type Reaper struct {
	mu      sync.Mutex
	waiting map[int]chan<- syscall.WaitStatus
}

// NewReaper starts reaping. Nothing else in the process may wait for a child.
func NewReaper() *Reaper {
	r := &Reaper{waiting: map[int]chan<- syscall.WaitStatus{}}
	// Go would exit on the others, and the kernel panics when init exits.
	signals, ignored := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGCHLD)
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
		pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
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
	exited := make(chan syscall.WaitStatus, 1)
	if err == nil {
		r.waiting[pid] = exited
	}
	return pid, exited, err
}

// signal reaches a child of start's, or its whole group, unless the child has been reaped.
func (r *Reaper) signal(pid int, signal syscall.Signal, group bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.waiting[pid] == nil {
		return
	}
	if group {
		pid = -pid
	}
	_ = syscall.Kill(pid, signal)
}
