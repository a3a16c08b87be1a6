// Package crash kills a program of the caller's just before one of its changes to the world.
package crash

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// changing are the calls that write, rename, remove or sync. Those that take a descriptor first are true.
var changing = map[int]bool{
	unix.SYS_WRITE:           true,
	unix.SYS_PWRITE64:        true,
	unix.SYS_WRITEV:          true,
	unix.SYS_SENDMSG:         true,
	unix.SYS_COPY_FILE_RANGE: true,
	unix.SYS_FSYNC:           true,
	unix.SYS_FDATASYNC:       true,
	unix.SYS_FTRUNCATE:       true,
	unix.SYS_FCHMOD:          true,
	unix.SYS_RENAMEAT:        false,
	unix.SYS_RENAMEAT2:       false,
	unix.SYS_UNLINKAT:        false,
	unix.SYS_MKDIRAT:         false,
	unix.SYS_SYMLINKAT:       false,
	unix.SYS_FCHMODAT:        false,
	unix.SYS_BIND:            false,
}

// changes reports whether the call at whose entry a thread is stopped is one of those, or creates a file.
func changes(thread int) bool {
	text, _ := os.ReadFile(fmt.Sprint("/proc/", thread, "/syscall")) // A thread that has gone changes nothing.
	call, args := -1, [3]uint64{}
	_, _ = fmt.Sscanf(string(text), "%d %v %v %v", &call, &args[0], &args[1], &args[2])
	onDescriptor, listed := changing[call]
	if onDescriptor {
		target, _ := os.Readlink(fmt.Sprint("/proc/", thread, "/fd/", args[0]))
		return !strings.HasPrefix(target, "anon_inode:") // With that, Go wakes its own threads.
	}
	return listed || call == unix.SYS_OPENAT && args[2]&unix.O_CREAT != 0
}

// Run kills the program before its Nth change, counting from 1 across its threads, and returns how
// many it has made. With 0 it kills nothing. The program's children are not traced.
func Run(cmd *exec.Cmd, n int) (made int, status syscall.WaitStatus, _ error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	cmd.SysProcAttr = &syscall.SysProcAttr{Ptrace: true, Setpgid: true}
	if err := cmd.Start(); err != nil {
		return 0, 0, err
	}
	defer func() { _ = cmd.Wait() }() // It has been reaped below. This frees the rest.
	pid, inCall := cmd.Process.Pid, map[int]bool{}
	for first := true; ; first = false {
		thread, err := syscall.Wait4(-pid, &status, unix.WALL, nil)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil || thread == pid && !status.Stopped():
			return made, status, err
		case !status.Stopped():
			continue
		}
		signal := status.StopSignal()
		switch {
		case first:
			err = unix.PtraceSetOptions(pid, unix.PTRACE_O_TRACECLONE|unix.PTRACE_O_TRACESYSGOOD|unix.PTRACE_O_EXITKILL)
		case signal == unix.SIGTRAP|0x80:
			inCall[thread] = !inCall[thread]
			if !inCall[thread] || !changes(thread) {
				break
			}
			if made+1 == n {
				_ = unix.Kill(pid, unix.SIGKILL) // It is stopped, and ours.
				continue
			}
			made++
		}
		if err != nil {
			return made, status, err
		}
		if signal&^0x80 == unix.SIGTRAP || signal == unix.SIGSTOP {
			signal = 0
		}
		_ = unix.PtraceSyscall(thread, int(signal)) // It may have been killed.
	}
}
