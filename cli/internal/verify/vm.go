package verify

import (
	"errors"
	"runtime"

	"quoll/cli/internal/boot"
	"quoll/cli/internal/config"
	"quoll/cli/internal/limits"
	"quoll/cli/internal/plan"
	"quoll/cli/internal/store"
	"quoll/internal/spawn"
	"quoll/schemas/control"
	planschema "quoll/schemas/plan"
)

// VM compares every process of a running VM with its policy. It takes none of the VM's locks.
func VM(m boot.Instance, vm store.VM, state store.RunState, status control.Status) ([]Report, error) {
	if runtime.GOOS != "linux" {
		return nil, errors.New("a running process can be compared with its policy only through Linux's /proc")
	}
	settings := m.Record.Settings
	supervisor := findProcess(status, planschema.Supervisor)
	var reports []Report
	for _, role := range spawn.Roles {
		s := Subject{Process: findProcess(status, role), Program: m.Install.Program(role), Supervisor: supervisor.Pid}
		switch role {
		case planschema.Hypervisor:
			s.Program = state.Hypervisor
			s.Files = state.Files
		case planschema.Fsd:
			s.Files = append(shareDirs(m.Home, vm, settings.Shares), boot.WindowPath)
		}
		policy, err := m.Limits.Jail(plan.PolicyOf(role, settings.ChosenHypervisor()), s.Program)
		if err != nil {
			return nil, err
		}
		s.Jail = policy
		s.MemoryBytes = plan.MemoryOf(role, policy, settings)

		found := Process(s)
		if role != planschema.Supervisor && s.Cgroup == "" && m.Limits.Requires(limits.Cgroups) {
			found.Differences = append(found.Differences, "it lacks the cgroup that "+limits.Path+" requires")
		}
		reports = append(reports, found)
	}
	return reports, nil
}

// findProcess returns the process with a role. If there is none, it returns one with no pid, which is not running.
func findProcess(status control.Status, role string) control.Process {
	for _, process := range status.Processes {
		if process.Role == role {
			return process
		}
	}
	return control.Process{Role: role}
}

// shareDirs returns the directories that fsd is given. It gets none for a clone or a single file.
func shareDirs(home *store.Home, vm store.VM, shares []config.Share) []string {
	var dirs []string
	for i, share := range shares {
		if share.Mode == config.Clone || share.File {
			continue
		}
		dirs = append(dirs, share.Host)
		if share.Layered() || share.Live() {
			dirs = append(dirs, vm.LayerPath(i, share))
		}
		if share.Live() {
			dirs = append(dirs, home.History(vm.Name, share.Key()).CheckpointsPath())
		}
	}
	return dirs
}
