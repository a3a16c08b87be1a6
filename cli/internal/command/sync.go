package command

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/clone"
	"quoll/cli/internal/config"
	"quoll/cli/internal/prompt"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/internal/audit"
)

// withCloneAndGuest is withClone, with the VM running if it still has the clone.
func (h home) withCloneAndGuest(ctx context.Context, place store.Clone, operation func(*clone.Clone) error) error {
	work := func() error { return h.withClone(ctx, place, operation) }
	vm, record, err := find(h, place.Name)
	if errors.Is(err, store.ErrNoVM) {
		return work()
	} else if err != nil {
		return err
	}
	if !slices.ContainsFunc(record.Settings.Clones(), func(share config.Share) bool { return share.Key() == place.Key }) {
		return work()
	}
	return h.withGuest(ctx, vm, work)
}

func errNoClone(name string) error {
	return fmt.Errorf("%s has no clone\nhint: make one with `quoll agent` in a git repository, or with --share FOLDER:clone", name)
}

func syncCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "sync [NAME]", Short: "Bring your newer commits and edits into a VM's clone", Example: "  quoll sync claude-project", Args: takes(0, 1),
	}
	follow := cmd.Flags().Bool("switch", false, "move the clone, with the agent's work, to the branch that you are on")
	cmd.RunE = withHome(func(home home, _ *cobra.Command, args []string) error {
		name, err := home.nameOrHere(args)
		if err != nil {
			return err
		}
		vm, err := home.VM(name)
		if err != nil {
			return err
		}
		record, err := vm.InForce()
		if err != nil {
			return err
		} else if len(record.Settings.Clones()) == 0 {
			return errNoClone(name)
		}
		return explainRefusal(interruptible(attach.Signals(), func(ctx context.Context) error {
			return home.withGuest(ctx, vm, func() error {
				return home.eachClone(ctx, name, record.Settings, func(c *clone.Clone) error { return syncOne(home, c, *follow) })
			})
		}))
	})
	return cmd
}

func syncOne(home home, c *clone.Clone, follow bool) error {
	changed, err := c.Sync(follow)
	if refusal, ok := errors.AsType[*clone.Refusal](err); ok {
		refusal.Reason = "nothing was brought in, since " + refusal.Reason
	}
	if err != nil {
		return err
	}
	folder := report.Escape(c.Share().Host)
	if !changed {
		report.Say("the clone of " + folder + " has all your work already")
		return nil
	}
	home.note(c.Name, c.Status().VMID, audit.Event{Kind: audit.EventChange, Target: c.Share().Host, Reason: "sync"})
	report.Say("brought your newer work into the clone of " + folder)
	return c.Publish()
}

func undoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "undo [NAME] [--list] [--to N]", Args: destroys(0, 1), DisableFlagsInUseLine: true,
		Short:   "Take a VM's clone back to a checkpoint",
		Long:    "Take a VM's clone back to a checkpoint, by default to before the last run, exec or agent that changed it.\nYour own folder is not changed.",
		Example: "  quoll undo claude-project --list\n  quoll undo claude-project --to 3",
	}
	list := cmd.Flags().Bool("list", false, "list the checkpoints")
	asJSON := jsonFlag(cmd)
	to := cmd.Flags().Int("to", 0, "go back to checkpoint `N`")
	yes := cmd.Flags().BoolP("yes", "y", false, "do not ask")
	cmd.MarkFlagsMutuallyExclusive("list", "to")
	cmd.RunE = withHome(func(home home, _ *cobra.Command, args []string) error {
		name, err := home.nameOrHere(args)
		if err != nil {
			return err
		} else if *asJSON && !*list {
			return errors.New("--json goes with --list")
		}
		return interruptible(attach.Signals(), func(ctx context.Context) error {
			if *list {
				return listCheckpoints(home, name, *asJSON)
			}
			var number *int
			if cmd.Flags().Changed("to") {
				number = to
			}
			return undo(ctx, home, name, number, *yes)
		})
	})
	return cmd
}

// clonesOf returns what the records of a VM's clones say, and fails if it has none.
func (h home) clonesOf(name string) (found []clone.Status, _ error) {
	if err := config.CheckVMName(name); err != nil {
		return nil, err
	}
	for _, place := range h.Clones(name) {
		status, err := clone.StatusOf(place)
		if err != nil {
			return nil, err
		} else if !status.InReview {
			found = append(found, status)
		}
	}
	if len(found) > 0 {
		return found, nil
	}
	_, record, err := find(h, name)
	if err != nil {
		return nil, err
	} else if len(record.Settings.Clones()) > 0 {
		return nil, fmt.Errorf("%s has no checkpoints, since it has not been started", name)
	}
	return nil, errNoClone(name)
}

func listCheckpoints(home home, name string, asJSON bool) error {
	type listed struct {
		Share string `json:"share"`
		clone.Entry
	}
	all, err := home.clonesOf(name)
	if err != nil {
		return err
	}
	var list []listed
	rows := [][]string{{"N", "TIME", "MADE BY", "WORK", "FOLDER"}}
	for _, status := range all {
		for _, entry := range status.Checkpoints {
			list = append(list, listed{status.Share.Host, entry})
			rows = append(rows, []string{fmt.Sprint(entry.Number), when(entry.Time), entry.Reason, entry.Work(), status.Share.Host})
		}
	}
	return printList(asJSON, list, rows, nil)
}

func undo(ctx context.Context, home home, name string, to *int, yes bool) error {
	all, err := home.clonesOf(name)
	if err != nil {
		return err
	}
	if here, _ := realFolder(); len(all) > 1 {
		all = slices.DeleteFunc(all, func(status clone.Status) bool {
			_, inside := config.Within(status.Share.Host, here)
			return !inside
		})
		if len(all) != 1 {
			return fmt.Errorf("%s has several clones\nhint: run this in the folder of the one to take back", name)
		}
	}
	if !yes && !prompt.Possible() {
		return fmt.Errorf("there is no terminal on which to ask\nhint: look with `quoll undo %s --list`, then add --yes", name)
	}
	place := home.Clone(name, all[0].Share.Key())
	return home.withCloneAndGuest(ctx, place, func(c *clone.Clone) error {
		if c.HasGuest() {
			_ = c.Checkpoint(false) // If the clone cannot be read, Undo says so and makes it anew.
		}
		status := c.Status()
		number := status.UndoTo
		if to != nil {
			number = *to
		} else if number == 0 {
			return fmt.Errorf("no command has changed the clone of %s\nhint: `quoll undo %[1]s --list` shows its checkpoints", name)
		}
		i := slices.IndexFunc(status.Checkpoints, func(e clone.Entry) bool { return e.Number == number })
		if i < 0 {
			return fmt.Errorf("%s has no checkpoint %d\nhint: `quoll undo %[1]s --list` shows those that it has", name, number)
		}
		target := status.Checkpoints[i]
		question := fmt.Sprintf("Go from %s back to checkpoint %d of %s, with %s?", status.Latest.Work(), number, when(target.Time), target.Work())
		if !yes && !prompt.Yes(ctx, question) {
			report.Say("nothing has changed")
			return statusLeft
		}
		replaced, err := c.Undo(number)
		if err != nil {
			return err
		}
		home.note(name, status.VMID, audit.Event{Kind: audit.EventChange, Target: status.Share.Host, Reason: fmt.Sprint("undo --to ", number)})
		report.Say(fmt.Sprintf("the clone is back at checkpoint %d, with %s\nhint: `quoll undo %s --to %d` brings back what it had", number, target.Work(), name, replaced))
		return c.Publish()
	})
}
