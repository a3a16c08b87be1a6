// Package storagecmd has the commands for what Quoll keeps on the host's disk: images, volumes, snapshots and kernels.
package storagecmd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"quoll/cli/internal/command/cmdutil"
	"quoll/cli/internal/config"
	"quoll/cli/internal/exit"
	"quoll/cli/internal/prompt"
	"quoll/cli/internal/report"
	"quoll/cli/internal/storage"
	"quoll/cli/internal/vm"
	"quoll/internal/hint"
)

// Commands returns them in the order of the help.
func Commands() []*cobra.Command {
	return []*cobra.Command{
		imageCommand(), volumeCommand(), snapshotCommand(), forkCommand(), kernelCommand(), dfCommand(), pruneCommand(),
	}
}

func dfCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "df",
		Short:   "List all that Quoll keeps on this host's disk, with its size",
		Example: "  quoll df --json",
		Args:    cmdutil.Takes(0, 0),
	}
	asJSON := cmdutil.JSONFlag(cmd)
	cmd.RunE = cmdutil.WithManager(func(m vm.Manager, _ *cobra.Command, _ []string) error {
		items, readErr := storage.List(m)
		return printItems(items, *asJSON, readErr)
	})
	return cmd
}

func printItems(items []storage.Item, asJSON bool, readErr error) error {
	table := cmdutil.Table{{"KIND", "NAME", "USED", "IN USE", "NOTE"}}
	var total int64
	for _, item := range items {
		inUse := "no"
		if item.InUse {
			inUse = "yes"
		}
		table.Add(item.Kind, item.Name, config.Size(item.Bytes), inUse, item.Note)
		total += item.Bytes
	}
	table.Add("total", "", config.Size(total), "", "")
	return cmdutil.PrintList(asJSON, items, table, readErr)
}

func pruneCommand() *cobra.Command {
	allKinds := strings.Join(storage.PrunableKinds, ", ")
	cmd := &cobra.Command{
		Use:   "prune [KIND...]",
		Short: "Remove what no VM uses, and list what was removed",
		Long: "Remove what no VM uses, and list what was removed.\n" +
			"With no KIND, that is only what holds no work: templates, pulled images and empty reviews.\n" +
			"With a KIND, it is all of that kind, once you have agreed. The kinds are " + allKinds + ".",
		Example: "  quoll prune\n" +
			"  quoll prune --dry-run review clone",
		Args:      cmdutil.Destroys(0, cmdutil.Unlimited),
		ValidArgs: storage.PrunableKinds,
	}
	asJSON := cmdutil.JSONFlag(cmd)
	yes := cmdutil.YesFlag(cmd)
	dryRun := cmd.Flags().Bool("dry-run", false, "list what would be removed, and remove nothing")
	cmd.RunE = cmdutil.WithManager(func(m vm.Manager, _ *cobra.Command, kinds []string) error {
		for _, kind := range kinds {
			if !slices.Contains(storage.PrunableKinds, kind) {
				return hint.Wrap(fmt.Errorf("%q is no kind that can be pruned", kind), "use "+allKinds)
			}
		}
		items, readErr := storage.List(m)
		items = storage.Unused(items, kinds)
		if *dryRun {
			return printItems(items, *asJSON, readErr)
		}
		if !*yes {
			if err := confirmPrune(items); err != nil {
				return err
			}
		}
		removed, err := storage.Prune(m, items)
		return printItems(removed, *asJSON, errors.Join(readErr, err))
	})
	return cmd
}

// confirmPrune needs the user's answer for what cannot be made again.
func confirmPrune(items []storage.Item) error {
	var lines []string
	for _, item := range items {
		if item.Disposable {
			continue
		}
		line := fmt.Sprintf("%s %s (%s)", item.Kind, item.Name, config.Size(item.Bytes))
		if item.Note != "" {
			line += ": " + report.Escape(item.Note)
		}
		lines = append(lines, line)
	}
	if len(lines) == 0 {
		return nil
	}
	report.Say("these cannot be made again:\n" + strings.Join(lines, "\n"))
	if !prompt.Possible() {
		return hint.New("nothing was removed", "add --yes to remove them")
	}
	return exit.UntilSignal(func(ctx context.Context) error {
		return prompt.Confirm(ctx, false, "Remove them?", "nothing was removed")
	})
}
