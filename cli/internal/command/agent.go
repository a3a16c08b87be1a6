package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"quoll/cli/internal/agents"
	"quoll/cli/internal/attach"
	"quoll/cli/internal/clone"
	"quoll/cli/internal/config"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/schemas/agent"
)

// An agentRun is one use of `quoll agent`.
type agentRun struct {
	flags
	name                 string
	review, tokenInGuest *bool // nil leaves it as the VM has it

	home    home
	preset  agents.Preset
	folder  string
	timeout time.Duration
	// typed is what the flags alone set.
	typed config.Spec
	// choseClone says that nobody asked for a clone by name. noGit says that its image has turned out to have no git.
	choseClone, noGit bool
}

func agentCommand() *cobra.Command {
	var a agentRun
	cmd := &cobra.Command{
		Use: "agent PRESET [--name NAME] [--live] [FLAGS] [-- ARGS...]", DisableFlagsInUseLine: true,
		Short: "Run claude, codex or gemini on this folder, in a VM that reaches only the agent's API",
		Long: "Run claude, codex or gemini on this folder, in a VM that reaches only the agent's API.\n" +
			"In a git repository the agent works in a clone, and elsewhere in review mode. Its work waits for `quoll apply`.\n" +
			"The VM keeps the agent's settings and history, and your flags. Run this here again to return to it.",
		Example: "  quoll agent claude\n  quoll agent codex --live --allow @npm --ask\n  quoll agent claude --name tests -- -p 'make the tests pass'",
	}
	cmd.Flags().StringVar(&a.name, "name", "", "use the VM `NAME`, so that a second agent has its own")
	cmd.Flags().BoolFunc("review", "hold the agent's changes until you run quoll apply, as a new VM does", setBool(&a.review))
	cmd.Flags().BoolFunc("live", "let the agent change your files directly; the same as --review=false", func(text string) error {
		live, err := strconv.ParseBool(text)
		a.review = new(!live)
		return err
	})
	cmd.MarkFlagsMutuallyExclusive("review", "live")
	cmd.Flags().BoolFunc("token-in-guest", "let the agent log in by itself, which leaves a real token in the VM for it to read", setBool(&a.tokenInGuest))
	a.addVM(cmd)
	cmd.Flags().Lookup("image").Usage = "boot your own `IMAGE`, which has the agent in it"
	cmd.Flags().Lookup("entrypoint").Hidden = true
	cmd.RunE = withHome(func(home home, cmd *cobra.Command, args []string) (err error) {
		if dash := cmd.ArgsLenAtDash(); len(args) == 0 || dash == 0 {
			return fmt.Errorf("usage: %s\nhint: try `quoll agent claude`", cmd.UseLine())
		} else if len(args) > 1 && dash != 1 {
			return fmt.Errorf("unexpected argument %q\nhint: put -- before what is for the agent", args[1])
		} else if a.Entrypoint != nil {
			return errors.New("an agent's preset says what to run\nhint: define your own in " + home.ConfigPath("agents.toml"))
		}
		a.home = home
		if err := a.findFolder(); err != nil {
			return err
		}
		if a.preset, err = home.agentPreset(args[0]); err != nil {
			return err
		}
		return a.run(args[1:])
	})
	return cmd
}

func (a *agentRun) findFolder() (err error) {
	if a.folder, err = realFolder(); err != nil {
		return err
	}
	userHome, _ := filepath.EvalSymlinks(os.Getenv("HOME"))
	if _, above := config.Within(a.folder, userHome); above || a.folder == "/" {
		return fmt.Errorf("the agent would get all of %s, with your keys and settings\nhint: change to a project's folder first", a.folder)
	}
	return nil
}

func (a *agentRun) run(args []string) error {
	signals := attach.Signals()
	var vm store.VM
	var seat store.Seat
	var record store.Record
	var begin store.Cursor
	arrive := func(ctx context.Context) (err error) {
		if vm, record, err = a.settle(ctx); err != nil {
			return err
		}
		begin = a.home.Journal(vm.Name).End()
		if seat, err = a.enter(ctx, vm, record); err != nil && seat != (store.Seat{}) {
			leave(a.home, vm, seat)
			seat = store.Seat{}
		}
		return err
	}
	err := interruptible(signals, func(ctx context.Context) error {
		err := arrive(ctx)
		if !errors.Is(err, clone.ErrNoGit) || !a.choseClone {
			return err
		}
		report.Say("warning: the image has no git, so the agent gets this folder in review mode, and no clone")
		share, _ := a.projectShare(record.Settings)
		if err := a.home.Clone(vm.Name, share.Key()).Remove(); err != nil {
			return err
		}
		a.noGit = true
		return arrive(ctx)
	})
	if err != nil {
		if seat != (store.Seat{}) {
			leave(a.home, vm, seat)
		}
		return err
	}
	a.sayReach(vm.Name, record)
	sayChanges := a.watchChanges(vm, record.Settings)
	command := agent.Command{Args: a.preset.Command(args), Folder: startingFolder(record.Settings), Terminal: a.terminal(), Env: terminalKind()}
	if record.Settings.AllowsProviderTools() {
		command.Env = append(command.Env, agents.ProviderToolsVariable+"=1")
	}
	result, err := runIn(a.home, vm, attach.Session{Command: command, NoStdin: a.noStdin, Timeout: a.timeout, Signals: signals}, true)
	leave(a.home, vm, seat)
	sayChanges()
	lines, _ := a.home.Journal(vm.Name).Read(&begin) // The agent's own status matters more.
	reportBlocked(lines)
	offerErr := interruptible(signals, func(ctx context.Context) error { return a.home.offerWork(ctx, vm.Name, record.Settings) })
	if _, said := errors.AsType[exitStatus](offerErr); offerErr != nil && !said {
		report.Say("warning: " + offerErr.Error())
	}
	return statusOf(result, err)
}

// terminalKind lets the agent draw in all the colours that the terminal has.
func terminalKind() []string {
	if value := os.Getenv("COLORTERM"); value == "truecolor" || value == "24bit" {
		return []string{"COLORTERM=" + value}
	}
	return nil
}

// enter returns when the VM runs with its stored settings, and never with wider ones that it had.
func (a *agentRun) enter(ctx context.Context, vm store.VM, record store.Record) (store.Seat, error) {
	turn, err := vm.AwaitTurn()
	if err != nil {
		return store.Seat{}, err
	}
	defer turn.Close()
	waiting := pending(vm, record)
	if len(waiting) > 0 && vm.Attended() {
		return store.Seat{}, errAttended(vm.Name, waiting)
	}
	seat, err := vm.TakeSeat(!vm.Supervised())
	if err == nil && len(waiting) > 0 {
		report.Say(fmt.Sprintf("restarting %s for: %s", vm.Name, strings.Join(waiting, ", ")))
		err = stop(a.home, vm)
	}
	if err == nil {
		err = start(ctx, a.home, vm, record)
	}
	if err != nil {
		err = fmt.Errorf("cannot start %s: %w", vm.Name, err)
	}
	return seat, err
}

func errAttended(name string, waiting []string) error {
	return fmt.Errorf("an agent is at work in %s, which would need a restart for: %s\nhint: end that one first, or give this one its own VM with --name", name, strings.Join(waiting, ", "))
}

// leave stops a VM that was started for agents, once the last has left.
func leave(home home, vm store.VM, seat store.Seat) {
	turn, _ := vm.AwaitTurn() // The VM may have been removed.
	defer turn.Close()
	if seat.Leave() {
		if err := stop(home, vm); err != nil {
			report.Say("warning: " + err.Error())
		}
	}
}
