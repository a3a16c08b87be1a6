package verify

import (
	"slices"

	"quoll/cli/internal/client"
	"quoll/cli/internal/config"
	"quoll/cli/internal/store"
	"quoll/cli/internal/vm"
	"quoll/schemas/control"
)

// Result is one running VM, compared with its policies.
type Result struct {
	Name      string   `json:"name"`
	Processes []Report `json:"processes"`

	// These are what its processes were compared with.
	Settings config.Spec    `json:"-"`
	Session  store.Session  `json:"-"`
	Status   control.Status `json:"-"`
}

// Differs reports whether any process differs from its policy.
func (r Result) Differs() bool {
	return slices.ContainsFunc(r.Processes, func(process Report) bool { return len(process.Differences) > 0 })
}

// Running verifies those of the VMs that run. One that does not answer differs, since its processes are unknown.
func Running(m vm.Manager, vms []store.VM) ([]Result, error) {
	results := []Result{}
	for _, v := range vms {
		status := client.Status(v)
		if status.State != control.Running && status.State != control.Paused && status.State != client.Unresponsive {
			continue
		}
		result, err := verifyRunning(m, v, status)
		if err != nil {
			return nil, err
		}
		results = append(results, result)
	}
	return results, nil
}

func verifyRunning(m vm.Manager, v store.VM, status control.Status) (Result, error) {
	record, err := v.InForce()
	if err != nil {
		return Result{}, err
	}
	session, err := v.Session()
	if err != nil {
		return Result{}, err
	}
	machine, err := m.Machine(record)
	if err != nil {
		return Result{}, err
	}
	result := Result{Name: v.Name, Settings: record.Settings, Session: session, Status: status}
	if status.State == client.Unresponsive {
		result.Processes = []Report{
			{Role: "supervisor", Differences: []string{"it does not answer"}, Unseen: []string{"every process"}},
		}
		return result, nil
	}
	result.Processes, err = VM(machine, v, session, status)
	return result, err
}
