package command

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"quoll/cli/internal/client"
	"quoll/cli/internal/clone"
	"quoll/cli/internal/config"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/internal/spawn"
	"quoll/internal/vmdir"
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
	// Folder is the agent's, or else the first that is shared. Waiting says what waits for `quoll apply`.
	Folder  string `json:"folder"`
	Waiting string `json:"waiting"`
}

func folderOf(record store.Record) string {
	if record.Agent != nil {
		return record.Agent.Project
	} else if len(record.Settings.Shares) > 0 {
		return record.Settings.Shares[0].Host
	}
	return ""
}

// waiting goes by the last checkpoint, and reads no layer.
func (h home) waiting(name string) string {
	var parts []string
	for _, place := range h.Clones(name) {
		if status, err := clone.StatusOf(place); err == nil && !status.InReview && status.Latest.HasWork() {
			parts = append(parts, describeWork(status))
		}
	}
	if review, err := h.Review(name); err == nil && review.Touched() {
		parts = append(parts, "changes in review")
	}
	return strings.Join(parts, "; ")
}

// sayOutlived names the work that waits for VMs that have gone.
func (h home) sayOutlived() {
	var names []string
	for _, place := range h.Clones("") {
		names = config.Union(names, place.Name)
	}
	for _, review := range h.Reviews() {
		names = config.Union(names, review.Name)
	}
	for _, name := range names {
		if _, err := h.VM(name); errors.Is(err, store.ErrNoVM) && h.waiting(name) != "" {
			fmt.Printf("%s has gone and left %s; see `quoll diff %[1]s`\n", name, h.waiting(name))
		}
	}
}

func summarize(home home, vm store.VM, record store.Record, status control.Status) summary {
	s := record.Settings
	reason := ""
	switch {
	case status.State == client.Stopped:
		reason = home.lastStop(vm.Name, record.ID).Reason
	case status.State == control.Paused:
		reason = status.Reason
	case status.State == client.Unresponsive && len(status.Processes) == 0:
		reason = "its supervisor does not answer"
	case status.State == client.Unresponsive:
		reason = "its guest does not answer"
	}
	waiting := home.waiting(vm.Name)
	if uncopied := describeUncopied(record); uncopied != "" {
		waiting = strings.TrimSuffix(uncopied+"; "+waiting, "; ")
	}
	return summary{vm.Name, record.ID, status.State, s.Image, s.CPUs, s.MemoryBytes, record.Ephemeral, record.Created, reason, folderOf(record), waiting}
}

// describeUncopied is empty unless the VM is kept for a --copy-out that failed.
func describeUncopied(record store.Record) string {
	if record.Ephemeral || len(record.CopyOut) == 0 {
		return ""
	}
	return clone.Some(record.CopyOut) + ", not yet copied out"
}

func when(t time.Time) string { return t.Local().Format(time.DateTime) }

func lsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Aliases: []string{"ps", "list"}, Short: "List VMs", Example: "  quoll ls --json", Args: takes(0, 0)}
	asJSON := jsonFlag(cmd)
	cmd.RunE = withHome(func(home home, _ *cobra.Command, _ []string) error {
		vms, err := home.VMs()
		if err != nil {
			return err
		}
		summaries := make([]summary, len(vms))
		var asking sync.WaitGroup
		for i, vm := range vms {
			asking.Go(func() {
				record, err := vm.Record()
				if err != nil {
					report.Say("warning: " + err.Error())
				}
				summaries[i] = summarize(home, vm, record, client.Probe(vm))
			})
		}
		if asking.Wait(); *asJSON {
			return printJSON(summaries)
		}
		rows := [][]string{{"NAME", "STATE", "IMAGE", "CPUS", "MEMORY", "CREATED", "FOLDER", "WAITING", "REASON"}}
		for _, s := range summaries {
			reason, _, _ := strings.Cut(s.Reason, "\n")
			rows = append(rows, []string{s.Name, s.State, s.Image, fmt.Sprint(s.CPUs), config.Size(s.MemoryBytes), when(s.Created), s.Folder, s.Waiting, fmt.Sprintf("%.60s", reason)})
		}
		defer home.sayOutlived()
		return printTable(rows)
	})
	return cmd
}

// details is what `inspect` prints.
type details struct {
	summary
	Processes map[string]int32  `json:"processes"`
	Jails     map[string]layers `json:"jails"`
	Ports     []config.Port     `json:"ports"`
	Settings  config.Spec       `json:"settings"`
	Log       string            `json:"log"`
	Journal   string            `json:"journal"`
	// Pending names the settings that wait for a restart.
	Pending       []string `json:"pending"`
	DiskUsedBytes int64    `json:"disk_used_bytes"`
	// Warm says that the running guest was restored from a template.
	Warm bool `json:"warm"`
}

// layers are those in force around one process, beside seccomp.
type layers struct {
	LandlockABI uint8    `json:"landlock_abi"`
	Namespaces  []string `json:"namespaces"`
	Cgroup      string   `json:"cgroup"`
	Digest      string   `json:"policy_digest"`
}

func (l layers) String() string {
	if runtime.GOOS == "darwin" {
		return "policy " + l.Digest
	} else if l.LandlockABI == 0 {
		return "seccomp deny-list"
	}
	namespaces := "none"
	if len(l.Namespaces) > 0 {
		namespaces = strings.Join(l.Namespaces, " ")
	}
	return fmt.Sprintf("seccomp, Landlock ABI %d, namespaces: %s, cgroup: %s", l.LandlockABI, namespaces, cmp.Or(l.Cgroup, "none"))
}

func inspectCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "inspect NAME", Short: "Show a VM's state, settings, processes and jails", Example: "  quoll inspect dev --json", Args: takes(1, 1),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = withHome(func(home home, _ *cobra.Command, args []string) error {
		vm, record, err := find(home, args[0])
		if err != nil {
			return err
		}
		status := client.Probe(vm)
		d := details{
			summary: summarize(home, vm, record, status), Processes: map[string]int32{}, Jails: map[string]layers{},
			Settings: record.Settings, Log: filepath.Join(vm.Folder, vmdir.LogName), Journal: home.Journal(vm.Name).Path,
			Pending: pending(vm, record), DiskUsedBytes: store.Used(vm.DiskPath()),
		}
		if d.Ports = []config.Port{}; len(status.Processes) > 0 {
			session, err := vm.Session()
			if d.Ports, d.Warm = append(d.Ports, session.Ports...), session.Warm; err != nil {
				return err
			}
		}
		for _, p := range status.Processes {
			d.Processes[p.Role], d.Jails[p.Role] = p.Pid, layers{p.LandlockABI, append([]string{}, p.Namespaces...), p.Cgroup, p.Digest}
		}
		if *asJSON {
			return printJSON(d)
		}
		return printTable(d.rows())
	})
	return cmd
}

func (d details) rows() [][]string {
	s := d.Settings
	rows := [][]string{
		{"name", d.Name}, {"state", d.State}, {"reason", d.Reason}, {"needs restart", strings.Join(d.Pending, ", ")},
		{"created", when(d.Created)}, {"image", d.Image},
		{"size", fmt.Sprintf("%d CPUs, %s of memory, %s of disk (%s used)", s.CPUs, config.Size(s.MemoryBytes), config.Size(s.DiskBytes), config.Size(d.DiskUsedBytes))},
		{"command", strings.Join(s.Command, " ")}, {"user", s.User}, {"workdir", s.Workdir},
		{"hide", strings.Join(s.Hide, " ")}, {"private", strings.Join(s.Private, " ")}, {"unprotect", strings.Join(s.Unprotect, " ")},
		{"include", strings.Join(s.Include, " ")}, {"withheld", strings.Join(s.Withheld, " ")}, {"waiting", d.Waiting},
		{"allow", strings.Join(s.Allow, " ")}, {"resolve", strings.Join(s.Resolve, " ")},
	}
	if s.Clipboard {
		rows = append(rows, []string{"clipboard", "may be written"})
	}
	if len(d.Ports) == 0 {
		d.Ports = s.Publish
	}
	for _, port := range d.Ports {
		rows = append(rows, []string{"publish", port.String()})
	}
	for _, share := range s.Shares {
		rows = append(rows, []string{"share", share.Host + ":" + share.Guest + ":" + share.Mode})
	}
	for _, volume := range s.Volumes {
		rows = append(rows, []string{"volume", volume.String()})
	}
	for _, secret := range s.Secrets {
		rows = append(rows, []string{"secret", secret.Name + "@" + secret.Origin})
	}
	for _, h := range s.SecretHeaders {
		rows = append(rows, []string{"header", h.Header + " for " + h.Secret})
	}
	for _, repository := range s.Git {
		rows = append(rows, []string{"git", repository.String()})
	}
	for _, rule := range s.HTTP {
		words := slices.Concat([]string{rule.Name + ":", rule.Origin}, rule.Methods, rule.Paths)
		if rule.PerMinute > 0 {
			words = append(words, fmt.Sprint(rule.PerMinute, " a minute"))
		}
		rows = append(rows, []string{"http", strings.Join(words, " ")})
	}
	for _, api := range s.APIs {
		rows = append(rows, []string{"api", api.String()})
	}
	for _, ca := range s.CAs {
		rows = append(rows, []string{"ca", ca.File})
	}
	for _, role := range spawn.Roles {
		if pid, running := d.Processes[role]; running {
			rows = append(rows, []string{role, fmt.Sprintf("pid %d, %s", pid, d.Jails[role])})
		}
	}
	rows = append(rows, []string{"log", d.Log}, []string{"journal", d.Journal})
	return slices.DeleteFunc(rows, func(row []string) bool { return row[1] == "" })
}
