// Package oneshot is `quoll run`: one command in an ephemeral VM, the files that are copied out afterwards,
// and the report of how it ended. Only the command's own status is the guest's word.
package oneshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/blocked"
	"quoll/cli/internal/exit"
	"quoll/cli/internal/filechange"
	"quoll/cli/internal/foreground"
	"quoll/cli/internal/history"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/cli/internal/trace"
	"quoll/cli/internal/transfer"
	"quoll/cli/internal/usage"
	"quoll/cli/internal/vm"
	"quoll/cli/internal/work"
	"quoll/internal/audit"
	"quoll/schemas/agent"
)

// A Job is one use of `quoll run`.
type Job struct {
	// Name may be empty.
	Name   string
	Record store.Record

	Terminal, NoStdin bool

	// CopyOut has each GUEST:HOST as it was typed. ReportPath is empty for no report.
	CopyOut    []string
	ReportPath string
	// Copier is needed only with one of those two. It has no VM yet.
	Copier transfer.Copier
}

// Run always returns an error. If all went well, that is the exit.Status of the command.
func Run(m vm.Manager, job Job) error {
	copies, err := planCopies(m, job.Copier, job.CopyOut)
	if err != nil {
		return err
	}
	if job.ReportPath != "" && !isStream(job.ReportPath) {
		if err := job.Copier.CheckFile(job.ReportPath); err != nil {
			return fmt.Errorf("--report: %w", err)
		}
	}
	job.Name = cmp.Or(job.Name, "run-"+job.Record.ID[:8])
	job.Record.CopyOut = copies.sources()

	events := m.Journal(job.Name)
	cursor := events.End()
	sinceStart := usage.Watch(events, job.Record.ID)
	result, err := job.run(m, copies)
	trace.Mark("VM removed")
	lines, _ := events.Read(&cursor) // The run's own status matters more.
	lines = slices.DeleteFunc(lines, func(line audit.JournalLine) bool { return line.VMID != job.Record.ID })
	blocked.Report(lines)
	used := sinceStart()
	used.Say(job.Record.Settings.TokenBudget)
	if job.hasReview(m) || result != nil && len(job.Record.Settings.Clones()) > 0 {
		work.ReportKept(m, job.Name)
	}
	if job.ReportPath == "" {
		return err
	}
	r := newReport(job, result, err, lines)
	r.addUsage(used)
	if result != nil {
		r.addChanges(job.changedFiles(m))
	}
	if writeErr := r.write(job.Copier, job.ReportPath); writeErr != nil {
		return fmt.Errorf("cannot write the report of a run that ended with status %d: %w", r.ExitStatus, writeErr)
	}
	return err
}

// changedFiles lists what the run has changed in its live shares, and what waits of its other work.
func (job Job) changedFiles(m vm.Manager) ([]filechange.File, error) {
	ctx := context.Background()
	live, liveErr := history.ChangedByLastCommand(ctx, m, job.Name, job.Record.Settings)
	if !job.hasReview(m) && len(job.Record.Settings.Clones()) == 0 {
		return live, liveErr
	}
	held, heldErr := work.ChangedFiles(ctx, m, job.Name)
	return append(live, held...), errors.Join(liveErr, heldErr)
}

func (job Job) hasReview(m vm.Manager) bool {
	stored, err := m.Review(job.Name)
	return err == nil && stored.VMID == job.Record.ID
}

// run returns no result if the command never began.
func (job Job) run(m vm.Manager, copies *copyPlan) (*attach.Result, error) {
	signals := attach.CatchSignals()
	var guest *vm.Ephemeral
	err := exit.Interruptible(signals, func(ctx context.Context) (err error) {
		guest, err = m.Launch(ctx, job.Name, job.Record)
		return err
	})
	if guest != nil {
		defer guest.End() // It may have started just as a signal came.
	}
	if err != nil {
		return nil, err
	}
	result, err := foreground.RunLast(m, guest.VM, attach.Execution{
		Command: agent.Command{
			Args:     guest.Record.Args(),
			Folder:   job.Record.CommandFolder,
			Terminal: job.Terminal,
			Own:      true,
		},
		NoStdin: job.NoStdin,
		Timeout: job.Record.Settings.Timeout(),
		Signals: signals,
	})
	trace.Mark("command ended")
	commandFailed := result.Status != 0
	copies.copier.VM = guest.VM
	if err == nil && len(copies.pending) > 0 {
		err = exit.Interruptible(signals, func(ctx context.Context) error { return copies.copyAll(ctx, job.Record.ID) })
		if err != nil && commandFailed {
			report.Say(err.Error())
			err = nil // The command's status matters more.
		}
	}
	if len(copies.pending) > 0 {
		report.Warn(copies.keepVM(guest, signals, commandFailed))
	}
	report.Warn(guest.Flush(signals, result))
	return &result, exit.WithResult(result, err)
}
