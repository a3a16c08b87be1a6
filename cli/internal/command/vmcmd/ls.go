package vmcmd

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"quoll/cli/internal/client"
	"quoll/cli/internal/command/cmdutil"
	"quoll/cli/internal/config"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/cli/internal/vm"
	"quoll/cli/internal/work"
	"quoll/schemas/control"
)

// A summary is a VM's line in `ls`.
type summary struct {
	Name        string    `json:"name"`
	ID          string    `json:"id"`
	State       string    `json:"state"`
	Image       string    `json:"image"`
	CPUs        int       `json:"cpus"`
	MemoryBytes int64     `json:"memory_bytes"`
	Ephemeral   bool      `json:"ephemeral"`
	Created     time.Time `json:"created"`
	// Reason says why a VM that has run is not running.
	Reason string `json:"reason"`
	// Folder is the agent's, or else the first that is shared.
	Folder string `json:"folder"`
	// Waiting says what waits for `quoll apply` or `quoll cp`.
	Waiting string `json:"waiting"`
}

func summarize(m vm.Manager, v store.VM, record store.Record, status control.Status) summary {
	waiting := work.Waiting(m, v.Name)
	if uncopied := vm.DescribeUncopied(record); uncopied != "" {
		waiting = slices.Insert(waiting, 0, uncopied)
	}
	return summary{
		Name:        v.Name,
		ID:          record.ID,
		State:       status.State,
		Image:       record.Settings.Image,
		CPUs:        record.Settings.CPUs,
		MemoryBytes: record.Settings.MemoryBytes,
		Ephemeral:   record.Ephemeral,
		Created:     record.Created,
		Reason:      reasonFor(m, v, record, status),
		Folder:      folderOf(record),
		Waiting:     strings.Join(waiting, "; "),
	}
}

func reasonFor(m vm.Manager, v store.VM, record store.Record, status control.Status) string {
	switch {
	case status.State == client.Stopped:
		return m.LastStop(v.Name, record.ID).Reason
	case status.State == control.Paused:
		return status.Reason
	case status.State == client.Unresponsive && len(status.Processes) == 0:
		return "its supervisor does not answer"
	case status.State == client.Unresponsive:
		return "its guest does not answer"
	}
	return ""
}

func folderOf(record store.Record) string {
	if record.Agent != nil {
		return record.Agent.Project
	}
	if len(record.Settings.Shares) > 0 {
		return record.Settings.Shares[0].Host
	}
	return ""
}

// summarizeAll asks all VMs at once, so that those which do not answer cost one timeout between them.
func summarizeAll(m vm.Manager) ([]summary, error) {
	vms, err := m.VMs()
	if err != nil {
		return nil, err
	}
	summaries := make([]summary, len(vms))
	var asking sync.WaitGroup
	for i, v := range vms {
		asking.Go(func() {
			record, err := v.Record()
			report.Warn(err)
			summaries[i] = summarize(m, v, record, client.Probe(v))
		})
	}
	asking.Wait()
	return summaries, nil
}

func lsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"ps", "list"},
		Short:   "List VMs",
		Example: "  quoll ls --json",
		Args:    cmdutil.Takes(0, 0),
	}
	asJSON := cmdutil.JSONFlag(cmd)
	cmd.RunE = cmdutil.WithManager(func(m vm.Manager, _ *cobra.Command, _ []string) error {
		summaries, err := summarizeAll(m)
		if err != nil {
			return err
		}
		if *asJSON {
			return cmdutil.PrintJSON(summaries)
		}
		table := cmdutil.Table{{"NAME", "STATE", "IMAGE", "CPUS", "MEMORY", "CREATED", "FOLDER", "WAITING", "REASON"}}
		for _, s := range summaries {
			reason, _, _ := strings.Cut(s.Reason, "\n")
			table.Add(s.Name, s.State, s.Image, fmt.Sprint(s.CPUs), config.Size(s.MemoryBytes), report.Time(s.Created),
				s.Folder, s.Waiting, fmt.Sprintf("%.60s", reason))
		}
		if err := table.Print(); err != nil {
			return err
		}
		for _, name := range work.Orphans(m) {
			if waiting := work.Waiting(m, name); len(waiting) > 0 {
				fmt.Printf("%s has gone and left %s; see `quoll diff %[1]s`\n", name, strings.Join(waiting, "; "))
			}
		}
		return nil
	})
	return cmd
}
