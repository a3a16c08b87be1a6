package verify

import (
	"errors"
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
	RunState store.RunState `json:"-"`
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
	record, err := v.RecordInForce()
	if err != nil {
		return Result{}, err
	}
	state, err := v.RunState()
	if err != nil {
		return Result{}, err
	}
	instance, err := m.Instance(record)
	if err != nil {
		return Result{}, err
	}
	result := Result{Name: v.Name, Settings: record.Settings, RunState: state, Status: status}
	if status.State == client.Unresponsive {
		result.Processes = unverifiable("it does not answer")
		return result, nil
	}
	if errors.Is(client.CheckProtocol(v), client.ErrOtherVersion) {
		result.Processes = unverifiable("it was started by another version of Quoll; restart it")
		return result, nil
	}
	result.Processes, err = VM(instance, v, state, status)
	return result, err
}

func unverifiable(reason string) []Report {
	return []Report{{Role: "supervisor", Differences: []string{reason}, Unseen: []string{"every process"}}}
}
