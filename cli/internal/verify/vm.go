package verify

import (
	"errors"
	"fmt"
	"runtime"
	"slices"

	"quoll/cli/internal/boot"
	"quoll/cli/internal/config"
	"quoll/cli/internal/limits"
	"quoll/cli/internal/store"
	"quoll/internal/spawn"
	"quoll/schemas/control"
	"quoll/schemas/plan"
)

// VM compares every process of a running VM. m needs no claim.
func VM(m boot.Machine, vm store.VM, session store.Session, status control.Status) ([]Report, error) {
	if runtime.GOOS != "linux" {
		return nil, errors.New("a running process can be compared with its policy only through Linux's /proc")
	}
	find := func(role string) control.Process {
		if i := slices.IndexFunc(status.Processes, func(p control.Process) bool { return p.Role == role }); i >= 0 {
			return status.Processes[i]
		}
		return control.Process{Role: role}
	}
	var reports []Report
	for _, role := range spawn.Roles {
		s := Subject{Process: find(role), Program: m.Install.Program(role), Supervisor: find(plan.Supervisor).Pid}
		var programErr, jailErr error
		switch role {
		case plan.Hypervisor:
			if s.Program, s.Files = session.Hypervisor, session.Files; s.Program == "" { // The first release did not note them.
				s.Program, programErr = boot.FindQEMU("amd64", nil)
				s.Files = []string{m.Install.Kernel(), m.Install.Initramfs(), m.ImagePath(), vm.DiskPath()}
			}
		case plan.Fsd:
			for i, share := range m.Record.Settings.Shares {
				if share.Mode == config.Clone {
					continue
				}
				if s.Files = append(s.Files, share.Host); share.Layered() {
					s.Files = append(s.Files, vm.LayerPath(i, share))
				}
			}
		}
		s.Jail, jailErr = m.Limits.Jail(boot.PolicyOf(role, m.Record.Settings.ChosenHypervisor()), s.Program)
		if err := errors.Join(programErr, jailErr); err != nil {
			return nil, err
		}
		s.MemoryBytes = boot.MemoryOf(role, s.Jail, m.Record.Settings)
		report := Process(s)
		if role != plan.Supervisor && s.Cgroup == "" && m.Limits.Requires(limits.Cgroups) {
			report.Differences = append(report.Differences, fmt.Sprint("it lacks the cgroup that ", limits.Path, " requires"))
		}
		reports = append(reports, report)
	}
	return reports, nil
}
