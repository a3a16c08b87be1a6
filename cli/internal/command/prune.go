package command

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/config"
	"quoll/cli/internal/prompt"
	"quoll/cli/internal/report"
)

var prunableKinds = []string{kindCopyOut, kindSnapshot, kindVolume, kindReview, kindClone, kindRescued, kindImage, kindTemplate, kindJournal}

func dfCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "df", Short: "List all that Quoll keeps on this host's disk, with its size", Example: "  quoll df --json", Args: takes(0, 0)}
	asJSON := jsonFlag(cmd)
	cmd.RunE = withHome(func(home home, _ *cobra.Command, _ []string) error {
		items, unreadable := home.stored()
		return printStored(items, *asJSON, unreadable)
	})
	return cmd
}

func printStored(items []storedItem, asJSON bool, unreadable error) error {
	rows := [][]string{{"KIND", "NAME", "USED", "IN USE", "NOTE"}}
	var total int64
	for _, item := range items {
		inUse := "no"
		if item.InUse {
			inUse = "yes"
		}
		rows = append(rows, []string{item.Kind, item.Name, config.Size(item.Bytes), inUse, item.Note})
		total += item.Bytes
	}
	return printList(asJSON, items, append(rows, []string{"total", "", config.Size(total), "", ""}), unreadable)
}

func pruneCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "prune [KIND...]", Short: "Remove what no VM uses, and list what was removed", Args: destroys(0, -1), ValidArgs: prunableKinds,
		Long: "Remove what no VM uses, and list what was removed.\n" +
			"With no KIND, that is only what holds no work: templates, pulled images and empty reviews.\n" +
			"With a KIND, it is all of that kind, once you have agreed. The kinds are " + strings.Join(prunableKinds, ", ") + ".",
		Example: "  quoll prune\n  quoll prune --dry-run review clone",
	}
	asJSON, yes := jsonFlag(cmd), yesFlag(cmd)
	dryRun := cmd.Flags().Bool("dry-run", false, "list what would be removed, and remove nothing")
	cmd.RunE = withHome(func(home home, _ *cobra.Command, kinds []string) error {
		for _, kind := range kinds {
			if !slices.Contains(prunableKinds, kind) {
				return fmt.Errorf("%q is no kind that can be pruned\nhint: use %s", kind, strings.Join(prunableKinds, ", "))
			}
		}
		items, unreadable := home.stored()
		items = slices.DeleteFunc(items, func(item storedItem) bool {
			if len(kinds) == 0 {
				return item.InUse || !item.Disposable
			}
			return item.InUse || !slices.Contains(kinds, item.Kind)
		})
		if *dryRun {
			return printStored(items, *asJSON, unreadable)
		}
		if err := confirmPrune(items, *yes); err != nil {
			return err
		}
		removed, err := home.prune(items)
		return printStored(removed, *asJSON, errors.Join(unreadable, err))
	})
	return cmd
}

// confirmPrune needs an answer or --yes for what cannot be made again.
func confirmPrune(items []storedItem, agreed bool) error {
	var lines []string
	for _, item := range items {
		if !item.Disposable {
			lines = append(lines, strings.TrimSuffix(fmt.Sprintf("%s %s (%s): %s", item.Kind, item.Name, config.Size(item.Bytes), report.Escape(item.Note)), ": "))
		}
	}
	if len(lines) == 0 || agreed {
		return nil
	}
	report.Say("these cannot be made again:\n" + strings.Join(lines, "\n"))
	if !prompt.Possible() {
		return errors.New("nothing was removed\nhint: add --yes to remove them")
	}
	return interruptible(attach.Signals(), func(ctx context.Context) error { return confirm(ctx, false, "Remove them?", "nothing was removed") })
}

// prune removes every item that it can.
func (h home) prune(items []storedItem) (removed []storedItem, err error) {
	for _, item := range items {
		if removeErr := item.remove(); removeErr != nil {
			err = errors.Join(err, fmt.Errorf("cannot remove the %s %s: %w", item.Kind, item.Name, removeErr))
		} else {
			removed = append(removed, item)
		}
	}
	h.sweepClones()
	return removed, err
}
