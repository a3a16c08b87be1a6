package load

import (
	"fmt"

	"quoll/cli/selftest/internal/harness"
	"quoll/cli/selftest/internal/report"
)

// memoryLimitMiB is what the supervisor and the four daemons must stay under together.
const memoryLimitMiB = 160

// Memory checks the peak memory of the attackers' processes over all the checks before it.
func Memory(lab *harness.Lab) (report.Finding, error) {
	if lab.Memory.Samples() == 0 {
		// No other check has run, so there is only an idle VM to measure.
		if _, err := lab.Attacker(); err != nil {
			return report.Finding{}, err
		}
	}
	lab.EndAttacker()
	total, breakdown := lab.Memory.TotalMiB()
	evidence := fmt.Sprintf("the peaks of the supervisor and four daemons come to %d MiB (%s), and the limit is %d",
		total, breakdown, memoryLimitMiB)
	var breaches report.Breaches
	breaches.AddIf(total >= memoryLimitMiB, "%s", evidence)
	return breaches.Finding(lab.Memory.Samples(), evidence), nil
}
