package attach

import (
	"fmt"
	"os"
	"syscall"
	"time"

	"quoll/internal/ipc/agentwire"
)

const (
	// statusTimedOut is the status that timeout(1) uses.
	statusTimedOut = 124

	// gracePeriod is how long a command that has timed out gets after SIGTERM, and the guest after SIGKILL.
	gracePeriod = 2 * time.Second
)

// wait passes signals and resizes on until the command ends, times out, or is left by the user.
func (s Execution) wait(r *relay, resized <-chan os.Signal, detached <-chan struct{}) (Result, error) {
	type outcome struct {
		result Result
		err    error
	}
	ended := make(chan outcome, 1)
	go func() {
		result, err := r.receiveOutput()
		ended <- outcome{result, err}
	}()

	var deadline <-chan time.Time
	if s.Timeout > 0 {
		deadline = time.After(s.Timeout)
	}
	hasTimedOut := false
	escalation := []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL}
	var interrupts interruptCounter
	for {
		select {
		case end := <-ended:
			if hasTimedOut {
				return s.timedOut(), nil
			}
			return end.result, end.err
		case <-deadline:
			if len(escalation) == 0 {
				return s.timedOut(), nil
			}
			hasTimedOut = true
			r.post(sendSignal(escalation[0]))
			escalation = escalation[1:]
			deadline = time.After(gracePeriod)
		case <-resized:
			r.post(agentwire.Resize(terminalSize()))
		case <-detached:
			return Result{Detached: true}, nil
		case received := <-s.Signals:
			if s.isAttach() || s.isJoin() && received == syscall.SIGHUP {
				return Result{Detached: true}, nil
			}
			if received == syscall.SIGINT && interrupts.add() {
				const message = "gave up waiting for the command"
				return Result{Status: SignalStatus(received), Message: message, GaveUp: true}, nil
			}
			r.post(sendSignal(received))
		}
	}
}

func (s Execution) timedOut() Result {
	message := fmt.Sprint("the command timed out after ", s.Timeout)
	return Result{Status: statusTimedOut, Message: message, TimedOut: true}
}

// This many interrupts within giveUpWindow end the wait, for a guest that no longer listens.
const (
	giveUpCount  = 3
	giveUpWindow = 2 * time.Second
)

// interruptCounter has the times of the last few interrupts.
type interruptCounter struct{ times []time.Time }

// add counts an interrupt, and reports whether it is time to give up.
func (c *interruptCounter) add() bool {
	c.times = append(c.times, time.Now())
	if len(c.times) > giveUpCount {
		c.times = c.times[1:]
	}
	return len(c.times) == giveUpCount && time.Since(c.times[0]) < giveUpWindow
}
