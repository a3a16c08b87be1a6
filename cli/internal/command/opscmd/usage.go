package opscmd

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/spf13/cobra"

	"quoll/cli/internal/command/cmdutil"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/cli/internal/store/journalstore"
	"quoll/cli/internal/usage"
	"quoll/cli/internal/vm"
	"quoll/internal/audit"
	"quoll/internal/install"
)

func usageCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "usage [NAME]",
		Short:             "Sum the tokens that VMs have used, by host and model",
		Example:           "  quoll usage --since 7d",
		Args:              cmdutil.Takes(0, 1),
		ValidArgsFunction: cmdutil.VMNames,
	}
	asJSON := cmdutil.JSONFlag(cmd)
	typedSince := sinceFlag(cmd)
	cmd.RunE = cmdutil.WithManager(func(m vm.Manager, _ *cobra.Command, args []string) error {
		since, err := parseSince(*typedSince)
		if err != nil {
			return err
		}
		journals, vmID, err := journalsToSum(m, args)
		if err != nil {
			return err
		}
		var rows []usage.Row
		var readErr error
		for _, journal := range journals {
			more, err := usage.Read(journal, usage.Filter{VMID: vmID, Since: since})
			rows = append(rows, more...)
			readErr = errors.Join(readErr, err)
		}
		err = cmdutil.PrintList(*asJSON, rows, usageTable(rows), readErr)
		if !*asJSON {
			printBudgets(m, journals)
		}
		return err
	})
	return cmd
}

// journalsToSum returns every journal, or the named one. If a VM has that name now, it also returns its id.
func journalsToSum(m vm.Manager, args []string) (_ []journalstore.Journal, vmID string, _ error) {
	if len(args) == 0 {
		journals, err := m.Journals()
		return journals, "", err
	}
	_, record, err := m.Find(args[0])
	own := m.Journal(args[0])
	if errors.Is(err, store.ErrNoVM) && own.Last().Sequence > 0 {
		err = nil
	}
	return []journalstore.Journal{own}, record.ID, err
}

func usageTable(rows []usage.Row) cmdutil.Table {
	table := cmdutil.Table{
		{"VM", "HOST", "MODEL", "REQUESTS", "INPUT", "OUTPUT", "CACHE READ", "CACHE WRITE", "UNKNOWN"},
	}
	add := func(name, host, model string, c audit.Counts) {
		cells := []string{name, host, model, fmt.Sprint(c.Requests)}
		for _, count := range []int64{c.Input, c.Output, c.CacheRead, c.CacheWrite} {
			if c.Unknown == c.Requests && c.Known() == 0 {
				cells = append(cells, "?")
			} else {
				cells = append(cells, fmt.Sprint(count))
			}
		}
		table.Add(append(cells, fmt.Sprint(c.Unknown))...)
	}
	for _, row := range rows {
		add(row.VM, row.Host, row.Model, row.Counts)
	}
	if len(rows) > 1 {
		add("total", "", "", usage.Total(rows))
	}
	return table
}

func printBudgets(m vm.Manager, journals []journalstore.Journal) {
	for _, journal := range journals {
		_, record, err := m.Find(journal.VMName())
		if err != nil || record.Settings.TokenBudget.Limit() == 0 {
			continue
		}
		rows, _ := usage.Read(journal, usage.Filter{VMID: record.ID}) // The table has met the same failure.
		line := usage.DescribeBudget(journal.VMName(), usage.Total(rows).Spent(), record.Settings.TokenBudget)
		fmt.Println(report.Escape(line))
	}
}

// topCommand hands over to a program of its own, which has the terminal library.
func topCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "top",
		Short:   "Watch all VMs on one screen, and answer, diff, attach and stop from there",
		Example: "  quoll top",
		Args:    cmdutil.Takes(0, 0),
	}
	asJSON := cmdutil.JSONFlag(cmd)
	cmd.RunE = cmdutil.WithManager(func(vm.Manager, *cobra.Command, []string) error {
		installation, err := install.Find()
		if err != nil {
			return err
		}
		args := []string{installation.Program("cli-top")}
		if *asJSON {
			args = append(args, "--json")
		}
		return fmt.Errorf("cannot run %s: %w", args[0], syscall.Exec(args[0], args, os.Environ()))
	})
	return cmd
}
