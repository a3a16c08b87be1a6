package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/client"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/internal/audit"
	"quoll/schemas/agent"
)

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
		given, err := f.over(cmd.Context(), home, "", command, home.limits.Defaults().With)
		if err != nil {
			return err
		}
		vm, record, err := findReady(home, args[0])
		if err != nil {
			return err
		}
		if err := record.Settings.CheckEnv(given.Env); err != nil {
			return err
		}
		terminal, err := home.clipboardOverride(f.Clipboard)
		if err != nil {
			return err
		}
		defer home.watchMasking(vm)()
		return statusOf(runIn(home, vm, attach.Session{
			Command: agent.Command{
				Args: command, Env: given.Env, User: given.User, Terminal: f.terminal(),
				Folder: cmp.Or(given.Workdir, startingFolder(record.Settings)),
			},
			NoStdin: f.noStdin, Timeout: given.Timeout(), Signals: attach.Signals(), Terminal: terminal,
		}, false))
	})
	return cmd
}

func notRunning(name string) error {
	return fmt.Errorf("%s is not running\nhint: start it with `quoll start %[1]s`", name)
}

// runIn runs a command in a VM, with a checkpoint of each clone before it, while it runs and after it.
// If it is the last that the VM is there for, that checkpoint looks at every file.
func runIn(home home, vm store.VM, session attach.Session, last bool) (attach.Result, error) {
	defer announcePauses(vm)()
	record, _ := vm.InForce() // One that cannot be read asks nothing, and has no clone.
	if len(record.Settings.Clones()) == 0 {
		return runSession(home, vm, record, session)
	}
	var finish func(context.Context, bool) error
	err := interruptible(session.Signals, func(ctx context.Context) (err error) {
		finish, err = home.attendClones(ctx, vm, record.Settings)
		return err
	})
	if err != nil {
		return attach.Result{}, err
	}
	result, err := runSession(home, vm, record, session)
	insisted, stopCounting := onlyInsisted(session.Signals)
	defer stopCounting()
	saveErr := interruptible(insisted, func(ctx context.Context) error {
		if result.GivenUp {
			// The guest may not answer. Its checkpoints still go to their branch.
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, 10*time.Second)
			defer cancel()
		}
		err := finish(ctx, last)
		if last && record.Ephemeral {
			home.rescueClones(ctx, vm, record.Settings, err)
		}
		return err
	})
	if saveErr != nil {
		report.Say(fmt.Sprintf("warning: the last checkpoint of %s could not be made: %v", vm.Name, saveErr))
	}
	return result, err
}

// onlyInsisted passes on the third signal from now. A Ctrl-C that was meant for the command must not cost its last checkpoint.
func onlyInsisted(signals <-chan os.Signal) (_ <-chan os.Signal, stop func()) {
	const needed = 3
	for len(signals) > 0 {
		<-signals
	}
	insisted, done := make(chan os.Signal, 1), make(chan struct{})
	go func() {
		for count := 1; ; count++ {
			select {
			case <-done:
				return
			case received := <-signals:
				if count == needed {
					insisted <- received
					return
				}
				report.Say(fmt.Sprintf("saving the work in the clone; to give that up, interrupt %s", report.Count(needed-count, "more time")))
			}
		}
	}()
	return insisted, func() { close(done) }
}

func runSession(home home, vm store.VM, record store.Record, session attach.Session) (attach.Result, error) {
	if err := home.completeTerminalPolicy(&session.Terminal, vm); err != nil {
		return attach.Result{}, err
	}
	conn, err := client.Exec(vm)
	if err != nil {
		return attach.Result{}, fmt.Errorf("cannot reach %s: %w", vm.Name, err)
	}
	silence := home.announceQuestions(vm, record, !session.Command.Terminal)
	result, err := session.Run(conn)
	silence()
	if errors.Is(err, attach.ErrLost) {
		// The supervisor's last act is to journal why.
		for deadline := time.Now().Add(3 * time.Second); vm.Supervised() && time.Now().Before(deadline); {
			time.Sleep(10 * time.Millisecond)
		}
		if last := home.Journal(vm.Name).Last(); last.Kind == audit.EventStop {
			err = fmt.Errorf("%w: %s", attach.ErrLost, last.Reason)
		}
	}
	if result.ClipboardBlocked {
		home.sayClipboardBlocked()
	}
	if result.Message != "" {
		report.Say(result.Message)
	}
	return result, err
}

// statusOf fails with a command's status, whatever that is.
func statusOf(result attach.Result, err error) error {
	return cmp.Or(err, error(exitStatus(result.Status)))
}

func attachCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "attach NAME", Args: takes(1, 1), Short: "Join the command that a running VM was created with",
		Long: "Join the command that a running VM was created with. It takes your input if it was created with -i or -t.\n" +
			"To leave it running, press Ctrl-P Ctrl-Q if it has a terminal, and otherwise Ctrl-C.",
		Example: "  quoll create dev -t -- sh && quoll start dev && quoll attach dev",
	}
	noStdin := cmd.Flags().BoolP("no-stdin", "n", false, "only watch")
	var clipboard *bool
	clipboardFlag(cmd, &clipboard)
	cmd.RunE = withHome(func(home home, _ *cobra.Command, args []string) error {
		terminal, err := home.clipboardOverride(clipboard)
		if err != nil {
			return err
		}
		vm, record, err := findReady(home, args[0])
		if err != nil {
			return err
		} else if len(record.Args()) == 0 || record.Ephemeral {
			return fmt.Errorf("%s runs no command of its own\nhint: for a shell, run `quoll exec %[1]s sh`", vm.Name)
		}
		defer home.watchMasking(vm)()
		return statusOf(runIn(home, vm, attach.Session{
			Command: agent.Command{Operation: agent.Operation_attach, Terminal: record.CommandTerminal},
			NoStdin: *noStdin || !record.TakesInput(), Signals: attach.Signals(), Terminal: terminal,
		}, false))
	})
	return cmd
}
