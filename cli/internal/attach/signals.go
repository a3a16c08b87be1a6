package attach

import (
	"os"
	"os/signal"
	"syscall"
)

// signalStatusBase is what a shell adds to the number of the signal that ended a process.
const signalStatusBase = 128

// CatchSignals starts catching the signals that are passed on to a command.
func CatchSignals() <-chan os.Signal {
	signals := make(chan os.Signal, 32)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2)
	if !signal.Ignored(syscall.SIGHUP) { // Under nohup, it stays ignored.
		signal.Notify(signals, syscall.SIGHUP)
	}
	return signals
}

// SignalStatus returns the exit status of a process that a signal has ended.
func SignalStatus(s os.Signal) int {
	number, _ := s.(syscall.Signal)
	return signalStatusBase + int(number)
}

// brokenPipes is never read.
var brokenPipes = make(chan os.Signal, 1)

// catchBrokenPipes makes a write to a closed stdout an error, instead of the end of this process.
func catchBrokenPipes() { signal.Notify(brokenPipes, syscall.SIGPIPE) }
