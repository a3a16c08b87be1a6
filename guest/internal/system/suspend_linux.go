package system

import (
	"bytes"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// suspendRounds bounds the search for programs that were forked while others were being suspended.
const suspendRounds = 8

// Suspend stops every program but exceptPID, until resume is called. One that was stopped already stays so.
// Parents stop before their children and go on after them, so that a shell does not see its job stop.
func Suspend(exceptPID int) (resume func()) {
	var suspended []int
	seen := map[int]bool{}
	for range suspendRounds {
		found := slices.DeleteFunc(listProcesses(exceptPID), func(pid int) bool { return seen[pid] })
		if len(found) == 0 {
			break
		}
		slices.Sort(found)
		for _, pid := range found {
			seen[pid] = true
			if !isStopped(pid) && unix.Kill(pid, unix.SIGSTOP) == nil {
				suspended = append(suspended, pid)
			}
		}
	}
	return func() {
		for _, pid := range slices.Backward(suspended) {
			_ = unix.Kill(pid, unix.SIGCONT) // It may have been killed.
		}
	}
}

func isStopped(pid int) bool {
	status, _ := os.ReadFile(fmt.Sprint("/proc/", pid, "/status")) // It may have ended.
	return bytes.Contains(status, []byte("\nState:\tT"))
}
