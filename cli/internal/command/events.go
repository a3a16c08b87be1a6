package command

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/internal/audit"
)

// followInterval is how often `events -f` looks for more.
const followInterval = 200 * time.Millisecond

func eventsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "events [-f] [--since T] NAME|--all", DisableFlagsInUseLine: true, Args: takes(0, 1),
		Short: "Show what a VM did: starts, commands, connections, denials and uses of a key", Example: "  quoll events dev --since 10m",
	}
	asJSON := jsonFlag(cmd)
	follow := cmd.Flags().BoolP("follow", "f", false, "wait for more")
	all := cmd.Flags().Bool("all", false, "show every VM's events, also those of VMs that have gone")
	sinceText := cmd.Flags().String("since", "", "start at `T`: 10m, 2026-01-31 or 2026-01-31T09:00:00Z")
	cmd.RunE = withHome(func(home home, cmd *cobra.Command, args []string) error {
		if *all == (len(args) == 1) {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		since, err := parseSince(*sinceText)
		if err != nil {
			return err
		}
		source := eventSource{list: home.Journals, cursors: map[store.Journal]*store.Cursor{}}
		if !*all {
			if err := source.narrow(home, args[0]); err != nil {
				return err
			}
		}
		for ; ; time.Sleep(followInterval) {
			lines, err := source.read(since)
			for i := 0; i < len(lines) && err == nil; i++ {
				err = printEvent(lines[i], *asJSON)
			}
			if err != nil || !*follow {
				return err
			}
		}
	})
	return cmd
}

type eventSource struct {
	list    func() ([]store.Journal, error)
	id      string // if set, only this VM's
	cursors map[store.Journal]*store.Cursor
}

// narrow keeps to the VM of that name, or if it has gone, to all that had the name.
func (s *eventSource) narrow(home home, name string) error {
	_, record, err := find(home, name)
	journal := home.Journal(name)
	if errors.Is(err, store.ErrNoVM) && journal.Last().Sequence > 0 {
		err = nil
	}
	s.id, s.list = record.ID, func() ([]store.Journal, error) { return []store.Journal{journal}, nil }
	return err
}

func (s *eventSource) read(since time.Time) ([]audit.JournalLine, error) {
	journals, err := s.list()
	var lines []audit.JournalLine
	for i := 0; i < len(journals) && err == nil; i++ {
		if s.cursors[journals[i]] == nil {
			s.cursors[journals[i]] = &store.Cursor{}
		}
		var more []audit.JournalLine
		more, err = journals[i].Read(s.cursors[journals[i]])
		lines = append(lines, more...)
	}
	if len(journals) > 1 {
		slices.SortStableFunc(lines, func(a, b audit.JournalLine) int { return a.Time.Compare(b.Time) })
	}
	return slices.DeleteFunc(lines, func(l audit.JournalLine) bool { return l.Time.Before(since) || s.id != "" && l.VMID != s.id }), err
}

func parseSince(text string) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	if ago, err := time.ParseDuration(text); err == nil {
		return time.Now().Add(-ago), nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", time.DateTime, time.DateOnly} {
		if t, err := time.ParseInLocation(layout, text, time.Local); err == nil {
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("--since: give a time such as 10m, 2026-01-31 or 2026-01-31T09:00:00Z, not %q", text)
}

func printEvent(line audit.JournalLine, asJSON bool) error {
	if asJSON {
		return report.JSON(line, "")
	}
	words := []string{when(line.Time), line.VM, line.Kind, line.Secret, line.Method, line.Target + line.Path, line.Command}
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
	_, err := fmt.Println(report.Escape(strings.Join(slices.DeleteFunc(words, func(word string) bool { return word == "" }), " ")))
	return err
}
