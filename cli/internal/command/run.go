package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/boot"
	"quoll/cli/internal/client"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/policies/grant"
	"quoll/schemas/agent"
	"quoll/schemas/control"
	"quoll/schemas/plan"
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
	cmd.Flags().SetInterspersed(false)
	cmd.RunE = withHome(func(home home, cmd *cobra.Command, args []string) error {
		command, err := afterDash(cmd, args, 0)
		if err != nil {
			return err
		}
		record, err := f.record(home, command)
		if err != nil {
			return err
		}
		if err := out.prepare(home, record.Settings); err != nil {
			return err
		}
		record.Ephemeral = true
		return run(home, cmp.Or(*name, "run-"+record.ID[:8]), record, &f, &out)
	})
	return cmd
}

func run(home home, name string, record store.Record, f *flags, out *copiesOut) error {
	signals := attach.Signals()
	var machine boot.Machine
	var supervisor *boot.Supervisor
	defer func() {
		if supervisor != nil {
			supervisor.End()
		}
		if machine.Claim != nil {
			machine.Claim.Release()
			_ = home.Sweep() // If not, the next command does.
			reportBlocked(home.Journal(name), record.ID)
			home.reportReview(name)
		}
	}()
	err := interruptible(signals, func(ctx context.Context) (err error) {
		if machine, err = create(ctx, home, name, record); err != nil {
			return err
		}
		if supervisor, err = machine.Start(ctx); err != nil {
			return fmt.Errorf("cannot start the VM: %w", err)
		}
		return nil
	})
	if err != nil {
		return err
	}
	// From here on the supervisor's locks alone say whether the VM is running.
	machine.Claim.Release()
	s := record.Settings
	ran := runIn(home, machine.Claim.VM, attach.Session{
		Command: agent.Command{Args: s.Command, Folder: record.CommandFolder, Terminal: f.terminal()},
		NoStdin: f.noStdin, Timeout: s.Timeout(), Signals: signals,
	})
	if _, ended := errors.AsType[exitStatus](ran); !ended || len(out.typed) == 0 {
		return ran
	}
	out.VM = machine.Claim.VM
	if err := interruptible(signals, out.take); err != nil && errors.Is(ran, exitStatus(0)) {
		return err
	} else if err != nil {
		report.Say(err.Error())
	}
	return ran
}

func execCommand() *cobra.Command {
	var f flags
	cmd := &cobra.Command{
		Use: "exec [FLAGS] NAME [--] CMD...", DisableFlagsInUseLine: true, Args: takes(2, -1),
		Short: "Run a command in a running VM", Example: "  quoll exec dev -- uname -a",
	}
	f.addProcess(cmd)
	cmd.Flags().SetInterspersed(false)
	cmd.RunE = withHome(func(home home, cmd *cobra.Command, args []string) error {
		command := args[1:]
		if command[0] == "--" {
			command = command[1:]
		} else if strings.HasPrefix(command[0], "-") {
			return fmt.Errorf("%s comes too late\nhint: flags go before the VM's name: %s", command[0], cmd.UseLine())
		}
		if len(command) == 0 {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		given, err := f.spec(home, command)
		if err != nil {
			return err
		}
		vm, record, err := find(home, args[0])
		if err != nil {
			return err
		}
		if err := record.Settings.CheckEnv(given.Env); err != nil {
			return err
		}
		if !vm.Supervised() {
			return notRunning(vm.Name)
		}
		return runIn(home, vm, attach.Session{
			Command: agent.Command{
				Args: command, Env: given.Env, User: given.User, Terminal: f.terminal(),
				Folder: cmp.Or(given.Workdir, startingFolder(record.Settings)),
			},
			NoStdin: f.noStdin, Timeout: given.Timeout(), Signals: attach.Signals(),
		})
	})
	return cmd
}

func notRunning(name string) error {
	return fmt.Errorf("%s is not running\nhint: start it with `quoll start %[1]s`", name)
}

// runIn runs a command in a VM, and fails with its status.
func runIn(home home, vm store.VM, session attach.Session) error {
	conn, err := client.Exec(vm)
	if err != nil {
		return fmt.Errorf("cannot reach %s: %w", vm.Name, err)
	}
	result, err := session.Run(conn)
	if errors.Is(err, attach.ErrLost) {
		// The supervisor's last act is to journal why.
		for deadline := time.Now().Add(3 * time.Second); vm.Supervised() && time.Now().Before(deadline); {
			time.Sleep(10 * time.Millisecond)
		}
		if last := home.Journal(vm.Name).Last(); last.Kind == control.EventStop {
			return fmt.Errorf("%w: %s", attach.ErrLost, last.Reason)
		}
	}
	if err != nil {
		return err
	}
	if result.Message != "" {
		report.Say(result.Message)
	}
	return exitStatus(result.Status)
}

// reportBlocked tells the user what a run was refused, and of any process killed in its jail.
func reportBlocked(journal store.Journal, id string) {
	const most = 8
	lines, _ := journal.Read(&store.Cursor{}) // The run's own status matters more.
	var notes []string
	for _, line := range lines {
		note := fmt.Sprintf("blocked %s: %s", line.Target, line.Reason)
		switch {
		case line.VMID != id || line.Kind != control.EventDeny && line.Kind != control.EventViolation:
			continue
		case line.Kind == control.EventViolation:
			note = line.Reason
		case line.Source == plan.Fsd && !strings.Contains(line.Reason, "hidden"):
			note += "; to allow it, add --unprotect with that path"
		case line.Method != "":
			note = fmt.Sprintf("blocked %s %s%s: %s", line.Method, line.Target, line.Path, line.Reason)
		case line.Reason == control.ReasonNoGrant && grantable(line.Target):
			note = fmt.Sprintf("blocked %s; to allow it, add --allow %[1]s", line.Target)
		}
		if !slices.Contains(notes, note) {
			if notes = append(notes, note); len(notes) > most {
				notes[most] = fmt.Sprintf("more was blocked; see `quoll events %s`", line.VM)
				break
			}
		}
	}
	for _, note := range notes {
		report.Say(report.Escape(note))
	}
}

// grantable keeps the guest from putting words of its own in a flag that the user may paste.
func grantable(target string) bool {
	g, err := grant.Parse(target)
	return err == nil && g.Single() && g.String() == target
}
