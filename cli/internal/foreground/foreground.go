// Package foreground is for the commands that stay with a running VM: run, exec, attach, agent and service run.
// Meanwhile it checkpoints the VM's clones and live shares, and tells the user of pauses and questions.
package foreground

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"quoll/cli/internal/approval"
	"quoll/cli/internal/attach"
	"quoll/cli/internal/client"
	"quoll/cli/internal/exit"
	"quoll/cli/internal/history"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/cli/internal/vm"
	"quoll/internal/audit"
	"quoll/schemas/agent"
)

// gaveUpTimeout bounds the last checkpoint of a guest whose command had to be given up, since it may not answer.
const gaveUpTimeout = 10 * time.Second

// Run runs a command in a VM, with a checkpoint of each clone before it, while it runs and after it.
func Run(m vm.Manager, v store.VM, command attach.Execution) (attach.Result, error) {
	return run(m, v, command, false)
}

// RunLast is Run for the command that a VM was started for. Its last checkpoint looks at every file.
func RunLast(m vm.Manager, v store.VM, command attach.Execution) (attach.Result, error) {
	return run(m, v, command, true)
}

// Join shows the user a session, whose keeper makes the checkpoints.
func Join(m vm.Manager, v store.VM, command attach.Execution) (attach.Result, error) {
	stopAnnouncing := vm.AnnouncePauses(v)
	defer stopAnnouncing()
	record, _ := v.RecordInForce() // One that cannot be read asks nothing.
	return execute(m, v, record, command)
}

func run(m vm.Manager, v store.VM, command attach.Execution, isLast bool) (attach.Result, error) {
	stopAnnouncing := vm.AnnouncePauses(v)
	defer stopAnnouncing()
	record, _ := v.RecordInForce() // One that cannot be read asks nothing, and has no clone.
	if command.Command.Operation != agent.Operation_attach {
		label := cmp.Or(command.Label, strings.Join(command.Command.Args, " "), "a shell")
		unpin := history.Begin(m, v.Name, record.Settings, label)
		defer unpin()
	}
	if len(record.Settings.Clones()) == 0 {
		return execute(m, v, record, command)
	}

	var checkpoints *Checkpointer
	err := exit.Interruptible(command.Signals, func(ctx context.Context) (err error) {
		checkpoints, err = BeginCheckpoints(ctx, m, v, record)
		return err
	})
	if err != nil {
		return attach.Result{}, err
	}
	result, err := execute(m, v, record, command)

	thirdSignal, stopCounting := onlyThirdSignal(command.Signals)
	defer stopCounting()
	saveErr := exit.Interruptible(thirdSignal, func(ctx context.Context) error {
		if result.GaveUp {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, gaveUpTimeout)
			defer cancel()
		}
		return checkpoints.Finish(ctx, isLast)
	})
	if saveErr != nil {
		report.Say(fmt.Sprintf("warning: the last checkpoint of %s could not be made: %v", v.Name, saveErr))
	}
	return result, err
}

// onlyThirdSignal passes on the third signal from now.
// A Ctrl-C that was meant for the command must not cost its last checkpoint.
func onlyThirdSignal(signals <-chan os.Signal) (_ <-chan os.Signal, stop func()) {
	const needed = 3
	for len(signals) > 0 {
		<-signals
	}
	third := make(chan os.Signal, 1)
	done := make(chan struct{})
	go func() {
		for count := 1; ; count++ {
			select {
			case <-done:
				return
			case received := <-signals:
				if count == needed {
					third <- received
					return
				}
				report.Say("saving the work in the clone; to give that up, interrupt " +
					report.Count(needed-count, "more time"))
			}
		}
	}()
	return third, func() { close(done) }
}

func execute(m vm.Manager, v store.VM, record store.Record, command attach.Execution) (attach.Result, error) {
	if err := completeTerminalPolicy(m, v, &command.Terminal); err != nil {
		return attach.Result{}, err
	}
	m.EnsureRenewer(v)
	command.Command.Host = describeHost()
	conn, err := client.Exec(v)
	if err != nil {
		return attach.Result{}, fmt.Errorf("cannot reach %s: %w", v.Name, err)
	}
	stopAnnouncing := approval.Announce(m, v, record, !command.Command.Terminal)
	result, err := command.Run(conn)
	stopAnnouncing()
	if errors.Is(err, attach.ErrLost) {
		err = explainLoss(m, v, err)
	}
	if result.ClipboardBlocked {
		sayClipboardBlocked(m)
	}
	if result.Message != "" {
		report.Say(result.Message)
	}
	return result, err
}

// explainLoss waits a moment for the supervisor, whose last act is to journal why the VM has ended.
func explainLoss(m vm.Manager, v store.VM, err error) error {
	deadline := time.Now().Add(3 * time.Second)
	for v.Supervised() && time.Now().Before(deadline) {
		time.Sleep(10 * time.Millisecond)
	}
	if last := m.Journal(v.Name).Last(); last.Kind == audit.EventStop {
		return fmt.Errorf("%w: %s", attach.ErrLost, last.Reason)
	}
	return err
}
