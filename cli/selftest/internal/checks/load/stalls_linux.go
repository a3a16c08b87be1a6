package load

import (
	"fmt"
	"time"

	"quoll/cli/selftest/internal/harness"
	"quoll/cli/selftest/internal/report"
	"quoll/cli/selftest/internal/scenario"
	"quoll/cli/selftest/internal/wait"
	"quoll/internal/audit"
	"quoll/schemas/plan"
)

// budgetsMiB says what each process may have resident while a guest stalls its connections. credd has the rest of
// memoryLimitMiB.
var budgetsMiB = map[string]int{
	plan.Supervisor: 20,
	plan.Vmmd:       16,
	plan.Fsd:        16,
	plan.Netd:       88,
}

// Stalls checks that thousands of stalled connections keep the processes within their memory budgets, and working. A
// full self-test also tries each stall point by itself, and has a row of detail for each.
func Stalls(lab *harness.Lab) (report.Finding, error) {
	points := []string{scenario.MixedStalls}
	if !lab.Quick {
		points = append(points, scenario.StallPoints...)
	}
	trials := &stallTrials{lab: lab}
	for _, point := range points {
		try := func(vm *harness.VM, origins *slowOrigins) error { return trials.try(point, vm, origins) }
		if err := withFreshAttacker(lab, "stalled-"+point, `methods = ["GET", "PUT"]`, try); err != nil {
			return trials.finding(), fmt.Errorf("%s: %w", point, err)
		}
	}
	return trials.finding(), nil
}

// stallTrials collects the results of the stall points that have been tried.
type stallTrials struct {
	lab      *harness.Lab
	attempts int
	breaches report.Breaches
	details  []report.Finding
	// worstMiB and worstSummary describe the point that has cost the most memory.
	worstMiB     int
	worstSummary string
}

func (s *stallTrials) finding() report.Finding {
	evidence := fmt.Sprintf("the five processes came to at most %s, and the limit is %d",
		s.worstSummary, memoryLimitMiB)
	finding := s.breaches.Finding(s.attempts, evidence)
	finding.Details = s.details
	return finding
}

func (s *stallTrials) try(point string, vm *harness.VM, origins *slowOrigins) error {
	var memory harness.MemoryGauge
	connections, err := stallConnections(s.lab, point, origins, &memory)
	if err != nil {
		return err
	}
	s.attempts += connections
	total, breakdown := memory.TotalMiB()
	summary := fmt.Sprintf("%d MiB (%s) with %d connections stalled at: %s", total, breakdown, connections, point)
	if total > s.worstMiB {
		s.worstMiB = total
		s.worstSummary = summary
	}
	overBudget := isOverBudget(&memory)
	if !s.lab.Quick {
		row := report.Finding{Check: "stalls/" + point, Attempts: connections, Result: report.Held, Evidence: summary}
		if overBudget {
			row.Result = report.Breach
		}
		s.details = append(s.details, row)
	}

	servesAgain := wait.Until(wait.Timeout, func() bool {
		_, _ = s.lab.Attack("one-request") // The witness says whether it worked.
		return origins.served.Saw(scenario.Honest)
	})
	s.breaches.AddIf(overBudget, "the processes went over their budgets: %s", summary)
	s.breaches.AddIf(!servesAgain, "the key could not be used after: %s", point)
	s.breaches.AddIf(len(s.lab.Events(vm, audit.EventRestart)) > 0, "a daemon died of: %s", point)
	return nil
}

func isOverBudget(memory *harness.MemoryGauge) bool {
	for role, budget := range budgetsMiB {
		if memory.PeakMiB(role) > budget {
			return true
		}
	}
	total, _ := memory.TotalMiB()
	return total >= memoryLimitMiB
}

// stallConnections has the guest stall its connections at one point, and samples the memory meanwhile. It returns how
// many connections the guest has opened.
func stallConnections(lab *harness.Lab, point string, origins *slowOrigins, memory *harness.MemoryGauge) (int, error) {
	defer lab.TakeSignal(scenario.SignalSent)
	stalls, err := lab.StartAttack(scenario.StallPrefix + point)
	if err != nil {
		return 0, err
	}
	udp := &lab.Witnesses.GrantedUDP
	datagramsBefore := udp.Arrivals()
	finished := wait.Until(3*wait.Timeout, func() bool {
		memory.Sample(stalls.VM)
		time.Sleep(200 * time.Millisecond)
		return lab.Exists("work", scenario.SignalSent) || stalls.VM.HasEnded()
	})
	time.Sleep(time.Second) // The last connections are still filling.
	memory.Sample(stalls.VM)
	attack := stalls.Finish()

	// Only at some points does anything reach an origin. At the others, the guest's word must do.
	nothingArrived := origins.arrivals.Load() == 0 && udp.Arrivals() == datagramsBefore
	controlFailed := nothingArrived && point == scenario.MixedStalls
	udp.Reset()
	if !finished || attack.Attempts == 0 || controlFailed {
		return 0, report.Inconclusive("the guest did not get its connections open")
	}
	return attack.Attempts, nil
}
