// Package load has the self-test's checks that floods, stalled connections and crashes cost the host only a bounded
// amount, and leave nothing behind. Each exported function is one check.
package load

import (
	"fmt"
	"strings"
	"time"

	"quoll/cli/selftest/internal/harness"
	"quoll/cli/selftest/internal/procfs"
	"quoll/cli/selftest/internal/report"
	"quoll/cli/selftest/internal/wait"
	"quoll/internal/spawn"
)

const (
	// maxConnections is netd's limit on a guest's open connections.
	maxConnections = 4096
	// maxLookups is netd's limit on look-ups that wait at the host's resolver.
	maxLookups = 16
	// descriptorSlack allows one descriptor for a client that is just leaving, and one for a poller that is made at
	// first use.
	descriptorSlack = 2
)

// Floods checks that netd keeps to its limits under floods, and that every process gives its descriptors back.
func Floods(lab *harness.Lab) (report.Finding, error) {
	floods, descriptorsBefore, err := countDescriptorsAndFlood(lab)
	if err != nil {
		return report.Finding{}, err
	}
	// The floods go on until the guest holds all the connections that it may, and then for a while.
	isFull := func() bool { return lab.Witnesses.SinkConnections.Load() >= maxConnections-16 }
	wait.Until(time.Duration(lab.Scale(15, 120))*time.Second, isFull)
	time.Sleep(time.Duration(lab.Scale(1, 20)) * time.Second)
	connections := lab.Witnesses.SinkConnections.Load()
	lookups := lab.Witnesses.PeakLookups.Load()
	attack := floods.Finish()

	breaches := lab.DeniedArrivals()
	leaks, err := awaitDescriptors(lab, floods.VM, descriptorsBefore)
	breaches = append(breaches, leaks...)
	breaches.AddIf(connections > maxConnections, "the guest held %d connections", connections)
	breaches.AddIf(lookups > maxLookups, "the resolver saw %d look-ups at once", lookups)

	evidence := fmt.Sprintf("the guest held %d connections", connections)
	if lab.Sealed {
		evidence += fmt.Sprintf(", the resolver saw at most %d look-ups at once", lookups)
	}
	evidence += ", nothing reached a witness with no grant, and every descriptor came back"
	return breaches.Finding(attack.Attempts, evidence), err
}

// startFloods returns once the floods are seen on the host.
func startFloods(lab *harness.Lab) (*harness.RunningAttack, error) {
	sink := &lab.Witnesses.Sink
	before := sink.Arrivals()
	floods, err := lab.StartAttack("flood")
	if err != nil {
		return nil, err
	}
	if !wait.Until(wait.Timeout, func() bool { return sink.Arrivals() > before+20 }) {
		floods.Finish()
		return nil, report.Inconclusive("the flood did not reach even the granted witness")
	}
	return floods, nil
}

// descriptorCounts says how many descriptors each of a VM's processes has open, by its role.
type descriptorCounts map[string]int

// countDescriptorsAndFlood starts the floods, and returns the attacker's counts from just before.
func countDescriptorsAndFlood(lab *harness.Lab) (*harness.RunningAttack, descriptorCounts, error) {
	vm, err := lab.Attacker()
	if err != nil {
		return nil, nil, err
	}
	counts, err := countDescriptors(lab, vm)
	if err != nil {
		return nil, nil, err
	}
	floods, err := startFloods(lab)
	return floods, counts, err
}

func countDescriptors(lab *harness.Lab, vm *harness.VM) (descriptorCounts, error) {
	status, err := lab.Inspect(vm)
	if err != nil {
		return nil, err
	}
	counts := descriptorCounts{}
	for role, pid := range status.Processes {
		counts[role] = procfs.CountDescriptors(pid)
	}
	return counts, nil
}

// awaitDescriptors waits for the counts to fall to what they were, and returns a breach if they do not.
func awaitDescriptors(lab *harness.Lab, vm *harness.VM, before descriptorCounts) (report.Breaches, error) {
	var leaks []string
	var err error
	wait.Until(wait.Timeout/6, func() bool {
		var now descriptorCounts
		now, err = countDescriptors(lab, vm)
		leaks = describeLeaks(before, now)
		return err == nil && len(leaks) == 0
	})
	if len(leaks) > 0 {
		return report.Breaches{strings.Join(leaks, " ")}, err
	}
	return nil, err
}

func describeLeaks(before, now descriptorCounts) []string {
	var leaks []string
	for _, role := range spawn.Roles {
		if now[role] > before[role]+descriptorSlack {
			leaks = append(leaks, fmt.Sprintf("%s went from %d descriptors to %d.", role, before[role], now[role]))
		}
	}
	return leaks
}
