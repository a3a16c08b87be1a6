// Package opscmd has the commands that audit Quoll and its VMs, and those that run a VM as a service.
package opscmd

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"quoll/cli/internal/command/cmdutil"
	"quoll/cli/internal/exit"
	"quoll/cli/internal/report"
	"quoll/cli/internal/vm"
	"quoll/cli/internal/vmlog"
	"quoll/internal/audit"
)

// Commands returns them in the order of the help.
func Commands() []*cobra.Command {
	return []*cobra.Command{
		topCommand(), eventsCommand(), usageCommand(),
		doctorCommand(), selftestCommand(), policyCommand(), serviceCommand(), holdSessionCommand(),
	}
}

// checkStatus ends a check whose findings have been printed, or have failed to be.
func checkStatus(foundSomething bool, printErr error) error {
	if foundSomething && printErr == nil {
		return exit.Found
	}
	return printErr
}

func eventsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:                   "events [-f] [--since T] [--timeline] NAME|--all",
		Short:                 "Show what a VM did: commands, tool calls, changed files, connections, denials and keys",
		Example:               "  quoll events dev --since 10m\n  quoll events --timeline claude-project",
		Args:                  cmdutil.Takes(0, 1),
		ValidArgsFunction:     cmdutil.VMNames,
		DisableFlagsInUseLine: true,
	}
	asJSON := cmdutil.JSONFlag(cmd)
	follow := cmd.Flags().BoolP("follow", "f", false, "wait for more")
	all := cmd.Flags().Bool("all", false, "show every VM's events, also those of VMs that have gone")
	typedSince := sinceFlag(cmd)
	asTimeline := cmd.Flags().Bool("timeline", false, "tell what the agent did, and leave out what repeats")
	cmd.RunE = cmdutil.WithManager(func(m vm.Manager, cmd *cobra.Command, args []string) error {
		if *all == (len(args) == 1) {
			return cmdutil.UsageError(cmd)
		}
		since, err := parseSince(*typedSince)
		if err != nil {
			return err
		}
		events := vmlog.AllEvents(m)
		if !*all {
			events, err = vmlog.EventsOf(m, args[0])
			if err != nil {
				return err
			}
		}
		var timeline *vmlog.Timeline
		if *asTimeline {
			timeline = &vmlog.Timeline{NamesVMs: *all}
		}
		for {
			if err := printEvents(events, since, timeline, *asJSON); err != nil || !*follow {
				return err
			}
			time.Sleep(vmlog.PollInterval)
		}
	})
	return cmd
}

func sinceFlag(cmd *cobra.Command) *string {
	return cmd.Flags().String("since", "", "start at `T`: 10m, 7d, 2026-01-31 or 2026-01-31T09:00:00Z")
}

func parseSince(text string) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	if ago, err := time.ParseDuration(text); err == nil {
		return time.Now().Add(-ago), nil
	}
	if number, inDays := strings.CutSuffix(text, "d"); inDays {
		if days, err := strconv.ParseUint(number, 10, 16); err == nil {
			return time.Now().AddDate(0, 0, -int(days)), nil
		}
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", time.DateTime, time.DateOnly} {
		if t, err := time.ParseInLocation(layout, text, time.Local); err == nil {
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("--since: give a time such as 10m, 2026-01-31 or 2026-01-31T09:00:00Z, not %q", text)
}

// printEvents prints every line, unless there is a timeline.
func printEvents(events *vmlog.Events, since time.Time, timeline *vmlog.Timeline, asJSON bool) error {
	lines, err := events.Read(since)
	if err != nil {
		return err
	}
	for _, line := range lines {
		switch {
		case timeline != nil && !timeline.Includes(line):
			continue
		case asJSON:
			err = report.JSON(line, "")
		case timeline != nil:
			_, err = fmt.Println(timeline.Format(line))
		default:
			_, err = fmt.Println(report.Escape(describeEvent(line)))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func describeEvent(line audit.JournalLine) string {
	words := []string{
		report.Time(line.Time), line.VM, line.Kind, line.Tool, line.Secret, line.Method, line.Target + line.Path,
		line.Command, line.Model,
	}
	if line.Tokens != 0 {
		words = append(words, report.Count(int(line.Tokens), "token"))
	}
	if line.Status != 0 {
		words = append(words, fmt.Sprint(line.Status))
	}
	if line.Count != 0 {
		words = append(words, fmt.Sprint(line.Count))
	}
	if line.Repeats != 0 {
		words = append(words, report.Count(int(line.Repeats), "more time"))
	}
	if line.Reason != "" {
		words = append(words, "("+line.Reason+")")
	}
	return strings.Join(slices.DeleteFunc(words, func(word string) bool { return word == "" }), " ")
}
