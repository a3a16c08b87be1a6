package vmcmd

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"quoll/cli/internal/command/cmdutil"
	"quoll/cli/internal/report"
	"quoll/cli/internal/vm"
	"quoll/cli/internal/vmlog"
)

func logsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:                   "logs [-f] NAME",
		Short:                 "Show what a VM's own command has written, or if it has none, its console",
		Example:               "  quoll logs -f dev",
		Args:                  cmdutil.Takes(1, 1),
		ValidArgsFunction:     cmdutil.VMNames,
		DisableFlagsInUseLine: true,
	}
	asJSON := cmdutil.JSONFlag(cmd)
	follow := cmd.Flags().BoolP("follow", "f", false, "wait for more, until the VM stops")
	console := cmd.Flags().Bool("console", false, "show the guest's console and the messages of the VM's processes")
	cmd.RunE = cmdutil.WithManager(func(m vm.Manager, _ *cobra.Command, args []string) error {
		v, record, err := m.Find(args[0])
		if err != nil {
			return err
		}
		reader := vmlog.Reader{VM: v, Console: *console || len(record.Args()) == 0 || record.Ephemeral}
		for {
			isLast := !*follow || !v.Supervised()
			lines, err := reader.Read(isLast)
			if err != nil {
				return err
			}
			for _, line := range lines {
				if err := printLogLine(line, *asJSON); err != nil {
					return err
				}
			}
			if isLast {
				return nil
			}
			time.Sleep(vmlog.PollInterval)
		}
	})
	return cmd
}

// printLogLine escapes all control characters but tabs.
func printLogLine(line vmlog.Line, asJSON bool) error {
	if asJSON {
		return report.JSON(line, "")
	}
	columns := strings.Split(line.Text, "\t")
	for i := range columns {
		columns[i] = report.Escape(columns[i])
	}
	text := strings.Join(columns, "\t")
	var err error
	switch line.Stream {
	case "stdout":
		_, err = fmt.Println(text)
	case "stderr":
		_, err = fmt.Fprintln(os.Stderr, text)
	default:
		_, err = fmt.Println(report.Time(line.Time), report.Escape(line.Stream)+":", text)
	}
	return err
}
