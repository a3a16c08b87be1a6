package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/boot"
	"quoll/cli/internal/client"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/internal/audit"
	"quoll/schemas/agent"
)

func runCommand() *cobra.Command {
	var f flags
	cmd := &cobra.Command{
		Use: "run [FLAGS] [-- CMD...]", DisableFlagsInUseLine: true,
		Short: "Run one command, or a shell, in a VM that is removed afterwards",
		Example: "  quoll run --share .:rw -- make test\n" +
			"  quoll run --secret API_KEY@api.example.com -- sh -c 'wget -O- --header \"X-Api-Key: $API_KEY\" https://api.example.com'",
	}
	f.addVM(cmd)
	name := cmd.Flags().String("name", "", "call the VM `NAME` while it lasts")
	var out copiesOut
	cmd.Flags().StringArrayVar(&out.typed, "copy-out", nil, "when the command has ended, copy a file or folder as cp does; write `GUEST:HOST`")
	out.add(cmd)
	reportPath := cmd.Flags().String("report", "", "write how the run ended, and what was blocked, to `FILE` as JSON")
	cmd.Flags().SetInterspersed(false)
	cmd.RunE = withHome(func(home home, cmd *cobra.Command, args []string) error {
		command, err := afterDash(cmd, args, 0)
		if err != nil {
			return err
		}
		record, err := f.record(cmd.Context(), home, command)
		if err == nil && (len(out.typed) > 0 || *reportPath != "") {
			err = out.prepare(home, record.Settings)
		}
		if err != nil {
			return err
		} else if *reportPath != "" && !isStream(*reportPath) {
			if err := out.CheckFile(*reportPath); err != nil {
				return fmt.Errorf("--report: %w", err)
			}
		}
		record.Ephemeral, record.CopyOut = true, out.sources()
		r := runReport{Version: reportVersion, Name: cmp.Or(*name, "run-"+record.ID[:8]), ID: record.ID, Image: record.Settings.Image, Started: record.Created}
		journal := home.Journal(r.Name)
		begin := journal.End()
		result, err := run(home, r.Name, record, &f, &out)
		lines, _ := journal.Read(&begin) // The run's own status matters more.
		lines = slices.DeleteFunc(lines, func(line audit.JournalLine) bool { return line.VMID != record.ID })
		reportBlocked(lines)
		if review, absent := home.Review(r.Name); absent == nil && review.VMID == record.ID || result != nil && len(record.Settings.Clones()) > 0 {
			home.reportHeld(r.Name)
		}
		if *reportPath == "" {
			return err
		}
		r.conclude(result, err)
		r.tally(lines)
		if writeErr := r.write(out.Copier, *reportPath); writeErr != nil {
			return fmt.Errorf("cannot write the report of a run that ended with status %d: %w", r.ExitStatus, writeErr)
		}
		return err
	})
	return cmd
}

// An ephemeral is a VM that lasts no longer than this process.
type ephemeral struct {
	boot.Machine
	supervisor *boot.Supervisor
}

// launch makes the VM and starts it. Even if that fails, it must be ended.
func (e *ephemeral) launch(ctx context.Context, home home, name string, record store.Record) (err error) {
	if e.Machine, err = create(ctx, home, name, record); err != nil {
		return err
	}
	preparing := e.Claim.Prepare()
	err = home.prepareClones(ctx, name, e.Record)
	_ = preparing.Close()
	if err == nil {
		err = e.start(ctx)
	}
	if err != nil {
		return err
	}
	return home.fillClones(ctx, name, record.Settings)
}

func (e *ephemeral) start(ctx context.Context) (err error) {
	if e.supervisor, err = e.Start(ctx); err != nil {
		return fmt.Errorf("cannot start the VM: %w", err)
	}
	e.Claim.Release() // From here on the supervisor's locks alone say whether the VM is running.
	return nil
}

// shutDown is for a guest that writes a disk which outlives it. With wait, one that is paused is waited for.
// A signal cuts it short.
func (e *ephemeral) shutDown(signals <-chan os.Signal, wait bool) error {
	vm := e.Claim.VM
	if !vm.Supervised() {
		return nil
	}
	err := interruptible(signals, func(ctx context.Context) error {
		err := shutDown(ctx, vm)
		if wait && client.IsPaused(err) {
			report.Say(err.Error())
		}
		for wait && client.IsPaused(err) {
			err = shutDown(ctx, vm)
		}
		return err
	})
	if err == nil {
		return nil
	}
	if _, interrupted := errors.AsType[exitStatus](err); interrupted {
		err = errors.New("this command was interrupted")
	}
	if _, stopErr := client.Stop(vm, true); stopErr != nil {
		return stopErr
	}
	places := outliving(e.Record.Settings)
	if len(places) == 0 {
		places = []string{"its disk"}
	}
	return &flushError{vm.Name, places, err}
}

// flush ends the guest once what it has written to its shares and volumes is safe. result is how its command ended.
func (e *ephemeral) flush(signals <-chan os.Signal, result attach.Result) error {
	if len(outliving(e.Record.Settings)) == 0 {
		return nil
	} else if e.Record.Settings.WritesVolume() && !result.GivenUp {
		return e.shutDown(signals, signals != nil && !result.TimedOut)
	}
	return cutPower(signals, e.Claim.VM, false)
}

func (e *ephemeral) end() {
	if e.supervisor != nil {
		e.supervisor.End()
	}
	if e.Claim != nil {
		e.Claim.Release()
		_ = e.Home.Sweep() // If not, the next command does.
	}
}

// run always fails, with the command's status if all went well. The result is nil if the command never began.
func run(home home, name string, record store.Record, f *flags, out *copiesOut) (*attach.Result, error) {
	signals := attach.Signals()
	var e ephemeral
	defer e.end()
	err := interruptible(signals, func(ctx context.Context) error { return e.launch(ctx, home, name, record) })
	if err != nil {
		return nil, err
	}
	s := record.Settings
	result, err := runIn(home, e.Claim.VM, attach.Session{
		Command: agent.Command{Args: e.Record.Args(), Folder: record.CommandFolder, Terminal: f.terminal()},
		NoStdin: f.noStdin, Timeout: s.Timeout(), Signals: signals,
	}, true)
	defer func() { warn(e.flush(signals, result)) }()
	out.VM = e.Claim.VM
	if err == nil && len(out.left) > 0 {
		err = interruptible(signals, func(ctx context.Context) error { return out.take(ctx, home, record.ID) })
		if err != nil && result.Status != 0 {
			report.Say(err.Error())
			err = nil
		}
	}
	if len(out.left) > 0 {
		warn(e.keepForCopying(home, signals, out, result.Status != 0))
	}
	return &result, statusOf(result, err)
}
