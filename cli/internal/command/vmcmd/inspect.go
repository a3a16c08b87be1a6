package vmcmd

import (
	"cmp"
	"fmt"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/spf13/cobra"

	"quoll/cli/internal/client"
	"quoll/cli/internal/command/cmdutil"
	"quoll/cli/internal/config"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store/sparse"
	"quoll/cli/internal/vm"
	"quoll/internal/spawn"
	"quoll/internal/vmdir"
)

// details is what `inspect` prints.
type details struct {
	summary
	Processes map[string]int32      `json:"processes"`
	Jails     map[string]jailLayers `json:"jails"`
	Ports     []config.Port         `json:"ports"`
	Settings  config.Spec           `json:"settings"`
	Log       string                `json:"log"`
	Journal   string                `json:"journal"`
	// Pending names the settings that wait for a restart.
	Pending       []string `json:"pending"`
	DiskUsedBytes int64    `json:"disk_used_bytes"`
	// Warm says that the running guest was restored from a template.
	Warm bool `json:"warm"`
}

// jailLayers are those in force around one process, beside seccomp.
type jailLayers struct {
	LandlockABI uint8    `json:"landlock_abi"`
	Namespaces  []string `json:"namespaces"`
	Cgroup      string   `json:"cgroup"`
	Digest      string   `json:"policy_digest"`
}

func (l jailLayers) String() string {
	if runtime.GOOS == "darwin" {
		return "policy " + l.Digest
	}
	if l.LandlockABI == 0 {
		return "seccomp deny-list"
	}
	return fmt.Sprintf("seccomp, Landlock ABI %d, namespaces: %s, cgroup: %s",
		l.LandlockABI, cmp.Or(strings.Join(l.Namespaces, " "), "none"), cmp.Or(l.Cgroup, "none"))
}

func inspectCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "inspect NAME",
		Short:             "Show a VM's state, settings, processes and jails",
		Example:           "  quoll inspect dev --json",
		Args:              cmdutil.Takes(1, 1),
		ValidArgsFunction: cmdutil.VMNames,
	}
	asJSON := cmdutil.JSONFlag(cmd)
	cmd.RunE = cmdutil.WithManager(func(m vm.Manager, _ *cobra.Command, args []string) error {
		d, err := inspect(m, args[0])
		if err != nil {
			return err
		}
		if *asJSON {
			return cmdutil.PrintJSON(d)
		}
		return d.table().Print()
	})
	return cmd
}

func inspect(m vm.Manager, name string) (details, error) {
	v, record, err := m.Find(name)
	if err != nil {
		return details{}, err
	}
	status := client.Probe(v)
	d := details{
		summary:       summarize(m, v, record, status),
		Processes:     map[string]int32{},
		Jails:         map[string]jailLayers{},
		Ports:         []config.Port{},
		Settings:      record.Settings,
		Log:           filepath.Join(v.Dir, vmdir.LogName),
		Journal:       m.Journal(name).Path,
		Pending:       vm.Pending(v, record),
		DiskUsedBytes: sparse.Used(v.DiskPath()),
	}
	if len(status.Processes) == 0 {
		return d, nil
	}
	state, err := v.RunState()
	if err != nil {
		return details{}, err
	}
	d.Ports = append(d.Ports, state.Ports...)
	d.Warm = state.Warm
	for _, process := range status.Processes {
		d.Processes[process.Role] = process.Pid
		d.Jails[process.Role] = jailLayers{
			LandlockABI: process.LandlockABI,
			Namespaces:  append([]string{}, process.Namespaces...),
			Cgroup:      process.Cgroup,
			Digest:      process.Digest,
		}
	}
	return d, nil
}

func (d details) table() cmdutil.Table {
	var table cmdutil.Table
	add := func(label, text string) {
		if text != "" {
			table.Add(label, text)
		}
	}
	s := d.Settings
	add("name", d.Name)
	add("state", d.State)
	add("reason", d.Reason)
	add("needs restart", strings.Join(d.Pending, ", "))
	add("waiting", d.Waiting)
	add("created", report.Time(d.Created))
	add("image", d.Image)
	add("size", fmt.Sprintf("%d CPUs, %s of memory, %s of disk (%s used)",
		s.CPUs, config.Size(s.MemoryBytes), config.Size(s.DiskBytes), config.Size(d.DiskUsedBytes)))
	if len(d.Ports) > 0 {
		s.Publish = d.Ports // These have the host's ports that were picked.
	}
	for _, row := range config.Settings.Rows(s) {
		add(string(row.Key), row.Text)
	}
	for _, role := range spawn.Roles {
		if pid, running := d.Processes[role]; running {
			add(role, fmt.Sprintf("pid %d, %s", pid, d.Jails[role]))
		}
	}
	add("log", d.Log)
	add("journal", d.Journal)
	return table
}
