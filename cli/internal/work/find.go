package work

import (
	"slices"
	"strings"

	"quoll/cli/internal/clone"
	"quoll/cli/internal/config"
	"quoll/cli/internal/vm"
	"quoll/cli/internal/workdir"
	"quoll/internal/hint"
)

// FindHere returns the name of the one VM that holds changes to the working directory.
func FindHere(m vm.Manager) (string, error) {
	here, err := workdir.Real()
	if err != nil {
		return "", err
	}
	var names []string
	consider := func(name string, shares ...config.Share) {
		for _, share := range shares {
			if _, inside := config.Within(share.Host, here); inside && share.Holds() {
				names = config.Union(names, name)
			}
		}
	}
	vms, err := m.VMs()
	if err != nil {
		return "", err
	}
	for _, v := range vms {
		record, _ := v.Record() // One that cannot be read has no share.
		consider(v.Name, record.Settings.Shares...)
	}
	for _, place := range m.Clones("") {
		status, _ := clone.StatusOf(place) // Likewise.
		consider(place.Name, status.Share)
	}
	for _, stored := range m.Reviews() {
		for _, i := range stored.SharesInUse() {
			if _, inside := config.Within(stored.Shares[i].Host, here); inside {
				names = config.Union(names, stored.Name)
			}
		}
	}
	if len(names) == 0 {
		return "", hint.New("no VM holds changes to this folder", "give a VM's name; `quoll ls` lists them")
	}
	if len(names) > 1 {
		return "", hint.New("several VMs hold changes to this folder", "name one of "+strings.Join(names, ", "))
	}
	return names[0], nil
}

// CheckCanHold fails unless a VM has work, or has a share that could hold some.
func CheckCanHold(m vm.Manager, name string) error {
	if _, err := m.ReviewInUse(name); err == nil || len(m.Clones(name)) > 0 {
		return nil
	}
	_, record, err := m.Find(name)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(record.Settings.Shares, config.Share.Holds) && len(record.Settings.LiveShares()) == 0 {
		return hint.New(name+" has no share in review mode, and no clone",
			"make one with --share FOLDER:review or --share FOLDER:clone")
	}
	return nil
}

// Waiting says in a few words what work a VM holds, if any. It goes by the last checkpoint, and reads no layer.
func Waiting(m vm.Manager, name string) []string {
	var parts []string
	for _, place := range m.Clones(name) {
		status, err := clone.StatusOf(place)
		if err != nil || status.InReview || !status.Latest.HasWork() {
			continue
		}
		if status.HasWaitingWork() {
			parts = append(parts, status.Latest.Work())
		} else {
			parts = append(parts, "kept as "+status.Published.Branch)
		}
	}
	if stored, err := m.Review(name); err == nil && stored.Touched() {
		if stored.OnlyHolds() {
			return append(parts, "held files")
		}
		parts = append(parts, "changes in review")
	}
	return parts
}

// Orphans names the VMs that have been removed, and whose clones or review are still stored.
func Orphans(m vm.Manager) []string {
	var names []string
	for _, place := range m.Clones("") {
		names = config.Union(names, place.Name)
	}
	for _, stored := range m.Reviews() {
		names = config.Union(names, stored.Name)
	}
	return slices.DeleteFunc(names, m.Exists)
}
