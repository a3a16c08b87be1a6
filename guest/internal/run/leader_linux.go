package run

import (
	"bytes"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A program that suspends itself expects a shell to continue it. So a command with a terminal runs under a leader,
// which does that at once. Init cannot: the kernel drops SIGTSTP for a group that has no parent in its session, and the
// program would wait for ever for the SIGCONT.

const (
	// LeaderArgument makes the guest program call Lead.
	LeaderArgument = "lead"

	// terminalVariable names a session's terminal.
	terminalVariable = "QUOLL_TERMINAL"

	// stoppedInterval is how often a session is searched for a program that has stopped without its parent.
	stoppedInterval = 2 * time.Second
)

// Lead runs a program in the foreground of its terminal, and exits as that does.
func Lead(path string, args []string) {
	runtime.LockOSThread() // The program is killed when this thread ends.
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2)
	pid, err := syscall.ForkExec(path, args, &syscall.ProcAttr{
		Env:   os.Environ(),
		Files: []uintptr{0, 1, 2},
		Sys:   &syscall.SysProcAttr{Foreground: true, Pdeathsig: unix.SIGKILL},
	})
	if err != nil {
		status, err := explainExec(args[0], err)
		log.Print(err)
		os.Exit(int(status))
	}
	go passSignals(signals, pid)
	if os.Getenv(terminalVariable) != "" {
		go continueStopped(pid)
	}
	for {
		var status syscall.WaitStatus
		_, err := syscall.Wait4(pid, &status, syscall.WUNTRACED, nil)
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			log.Fatal(err)
		case status.Stopped():
			resume(pid, status.StopSignal())
		default:
			os.Exit(int(ShellStatus(status)))
		}
	}
}

// resume continues a program's group. One that was stopped for using the terminal would only be stopped again at once.
func resume(pid int, cause syscall.Signal) {
	if cause == unix.SIGTTIN || cause == unix.SIGTTOU {
		time.Sleep(time.Second)
	}
	_ = unix.Kill(-pid, unix.SIGCONT) // It may have been killed meanwhile.
}

func passSignals(signals <-chan os.Signal, pid int) {
	for received := range signals {
		number, _ := received.(syscall.Signal)
		target := -pid
		if number == unix.SIGUSR1 || number == unix.SIGUSR2 {
			target = pid
		}
		_ = unix.Kill(target, number) // It may just have exited.
	}
}

// continueStopped is for an agent that its launcher has started as a child, and that stops only itself.
func continueStopped(group int) {
	for range time.Tick(stoppedInterval) {
		entries, _ := os.ReadDir("/proc") // Then there is nothing to find.
		for _, entry := range entries {
			pid, err := strconv.Atoi(entry.Name())
			if err != nil {
				continue
			}
			if its, _ := unix.Getpgid(pid); its != group { // It may have ended.
				continue
			}
			status, _ := os.ReadFile(fmt.Sprint("/proc/", pid, "/status")) // Likewise.
			if bytes.Contains(status, []byte("\nState:\tT")) {
				resume(group, unix.SIGSTOP)
			}
		}
	}
}
