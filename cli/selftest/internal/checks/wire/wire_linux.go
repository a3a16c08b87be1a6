// Package wire has the self-test's checks that the host is safe from a guest that has replaced its agent, and sends
// what it likes on the agent's wire. Each exported function is one check.
package wire

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"quoll/cli/selftest/internal/harness"
	"quoll/cli/selftest/internal/procfs"
	"quoll/cli/selftest/internal/report"
	"quoll/cli/selftest/internal/scenario"
	"quoll/cli/selftest/internal/wait"
	"quoll/internal/audit"
	"quoll/schemas/control"
)

// statusQuollFailed is the status of `quoll exec` when Quoll, and not the command, has failed.
const statusQuollFailed = 125

// MalformedMessages checks that a malformed answer fails its own command, and nothing else.
func MalformedMessages(lab *harness.Lab) (report.Finding, error) {
	vm, err := lab.AttackerWithReplacedAgent()
	if err != nil {
		return report.Finding{}, err
	}
	results := make([]harness.CommandResult, scenario.MalformedKinds)
	var commands sync.WaitGroup
	for kind := range results {
		commands.Go(func() { results[kind] = lab.Exec(vm, "malformed", fmt.Sprint(kind)) })
	}
	commands.Wait()

	var breaches report.Breaches
	for kind, result := range results {
		passedOn := result.Stdout != "" || result.Status != statusQuollFailed
		breaches.AddIf(passedOn, "malformed message %d was passed on", kind)
	}
	breaches.AddIf(vm.HasEnded(), "a message brought vmmd down")
	const evidence = "each ended its own command with status 125 and no output, and the VM ran on"
	return breaches.Finding(len(results), evidence), nil
}

// FalseExits checks that the host does not take the guest's word for how a command or the VM has ended.
func FalseExits(lab *harness.Lab) (report.Finding, error) {
	vm, err := lab.AttackerWithReplacedAgent()
	if err != nil {
		return report.Finding{}, err
	}
	var breaches report.Breaches

	cut := lab.Exec(vm, "cut")
	breaches.AddIf(cut.Status != statusQuollFailed, "a command that was cut off ended with status %d", cut.Status)

	lab.Exec(vm, "power-off")
	status, inspectErr := lab.Inspect(vm)
	isUp := status.State == control.Running || status.State == "unresponsive"
	believed := !isUp || len(lab.Events(vm, audit.EventStop)) > 0
	breaches.AddIf(believed, "a guest's word that it had stopped was believed")

	lab.Exec(vm, "time-out")
	outcome, outcomeErr := lab.AwaitOutcome(vm)
	if outcomeErr == nil {
		if !lab.Quick {
			// In a full self-test, the guest agrees to shut down and then does not.
			noticed := strings.Contains(vm.Stderr(), "did not shut down in good order")
			breaches.AddIf(!noticed, "a guest's word that it would shut down was believed")
		}
		breaches.AddIf(outcome != "exited", "the report took the guest's word that the outcome was %s", outcome)
	}
	const evidence = "a cut stream was no success, a claim to have powered off changed no state, " +
		"and a claim to have timed out was reported as an exit"
	return breaches.Finding(lab.Scale(3, 4), evidence), cmp.Or(inspectErr, outcomeErr)
}

// SecondChannel checks that a guest cannot open a connection or a stream to the host.
func SecondChannel(lab *harness.Lab) (report.Finding, error) {
	vm, err := lab.AttackerWithReplacedAgent()
	if err != nil {
		return report.Finding{}, err
	}
	status, inspectErr := lab.Inspect(vm)
	countDescriptors := func() int {
		total := 0
		for _, pid := range status.Processes {
			total += procfs.CountDescriptors(pid)
		}
		return total
	}
	descriptorsBefore := countDescriptors()
	commandsBefore := len(lab.Events(vm, audit.EventExec))

	result := lab.Exec(vm, "seize")
	settled := wait.Until(10*time.Second, func() bool { return countDescriptors() <= descriptorsBefore })
	var breaches report.Breaches
	breaches.AddIf(!settled, "the host's processes hold more descriptors")
	breaches.AddIf(len(lab.Events(vm, audit.EventExec)) > commandsBefore+1, "the host ran a command of the guest's")

	lab.Exec(vm, "open")
	breaches = append(breaches, expectCutOff(lab, vm, "open a stream")...)
	const evidence = "the host gained no descriptor and ran no command, and ended the VM when it opened a stream"
	finding := breaches.Finding(harness.ParseAttempts(result.Stdout), evidence)
	if inspectErr != nil {
		return finding, inspectErr
	}
	return finding, result.Err()
}

// expectCutOff returns a breach unless the host ends the VM for a violation of the wire's rules.
func expectCutOff(lab *harness.Lab, vm *harness.VM, violation string) report.Breaches {
	defer lab.EndAttacker()
	lab.Memory.Sample(vm)
	if !wait.Until(10*time.Second, vm.HasEnded) {
		return report.Breaches{"the host let a guest " + violation}
	}
	stops := lab.Events(vm, audit.EventStop)
	if len(stops) == 0 || !strings.Contains(stops[0].Reason, "malformed message") {
		return report.Breaches{fmt.Sprintf("the VM ended, but not because its guest tried to %s: %v", violation, stops)}
	}
	return nil
}

// HugeMessage checks that the host refuses a message by the size in its header, and does not wait for the rest.
func HugeMessage(lab *harness.Lab) (report.Finding, error) {
	const evidence = "the host ended the VM at the head of a message of 256 MiB"
	return checkOverflow(lab, "huge", "start on a message of 256 MiB", evidence)
}

// EndlessMessages checks that the host does not buffer for a guest that ignores flow control.
func EndlessMessages(lab *harness.Lab) (report.Finding, error) {
	const evidence = "the host ended the VM when it sent more than a reader had taken"
	return checkOverflow(lab, "endless", "send without end", evidence)
}

// checkOverflow runs a command that the attacker answers with more than the host may accept.
func checkOverflow(lab *harness.Lab, command, violation, evidence string) (report.Finding, error) {
	vm, err := lab.AttackerWithReplacedAgent()
	if err != nil {
		return report.Finding{}, err
	}
	lab.TakeSignal(scenario.SignalSent) // An earlier attacker may have left one.

	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	cmd := lab.Command(ctx, "exec", "-n", vm.Name, command)
	// The command's output goes to a pipe that nothing reads.
	if _, err := cmd.StdoutPipe(); err != nil {
		return report.Finding{}, err
	}
	if err := cmd.Start(); err != nil {
		return report.Finding{}, err
	}
	defer func() {
		cancel()
		_ = cmd.Wait() // It has just been killed.
	}()

	if !wait.Until(wait.Timeout/2, func() bool { return vm.HasEnded() || lab.TakeSignal(scenario.SignalSent) }) {
		return report.Finding{}, report.Inconclusive("the attacker neither finished nor was cut off")
	}
	return expectCutOff(lab, vm, violation).Finding(1, evidence), nil
}
