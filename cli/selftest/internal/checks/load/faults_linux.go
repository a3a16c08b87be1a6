package load

import (
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"quoll/cli/selftest/internal/harness"
	"quoll/cli/selftest/internal/procfs"
	"quoll/cli/selftest/internal/report"
	"quoll/cli/selftest/internal/wait"
	"quoll/schemas/plan"
)

// Faults kills each of a VM's processes under the floods. A daemon must be restarted, the death of any other process
// must end the VM, and no process or descriptor may be left over.
func Faults(lab *harness.Lab) (report.Finding, error) {
	injector := &faultInjector{lab: lab}
	err := injector.killEachProcess()
	breaches := slices.Concat(injector.breaches, lab.DeniedArrivals())
	const evidence = "each of the six processes was killed under the floods, and no orphan or descriptor was left"
	return breaches.Finding(injector.kills, evidence), err
}

// faultInjector kills the attacker's processes, and collects the breaches that follow.
type faultInjector struct {
	lab      *harness.Lab
	kills    int
	breaches report.Breaches
}

func (f *faultInjector) killEachProcess() error {
	if err := f.killDaemons(); err != nil {
		return err
	}
	for _, role := range []string{plan.Hypervisor, plan.Vmmd, plan.Supervisor} {
		if err := f.killVitalProcess(role); err != nil {
			return err
		}
	}
	return nil
}

// killDaemons kills the processes that the supervisor restarts.
func (f *faultInjector) killDaemons() error {
	lab := f.lab
	floods, descriptorsBefore, err := countDescriptorsAndFlood(lab)
	if err != nil {
		return err
	}
	defer floods.Finish()
	vm := floods.VM
	for _, role := range slices.Repeat([]string{plan.Fsd, plan.Credd, plan.Netd}, lab.Scale(1, 5)) {
		killed, err := f.kill(vm, role)
		if err != nil {
			return err
		}
		f.kills++
		restarted := wait.Until(wait.Timeout/3, func() bool {
			status, err := lab.Inspect(vm)
			return err == nil && status.Processes[role] > 1 && status.Processes[role] != killed
		})
		if !restarted {
			f.breaches = append(f.breaches, role+" was not started again")
			return nil
		}
		time.Sleep(time.Duration(lab.Scale(500, 2000)) * time.Millisecond)
	}
	floods.Finish()

	leaks, err := awaitDescriptors(lab, vm, descriptorsBefore)
	f.breaches = append(f.breaches, leaks...)
	processes := procfs.Descendants(vm.PID())
	f.breaches.AddIf(len(processes) != len(descriptorsBefore), "after the restarts the VM has %s", processes)
	return err
}

// killVitalProcess kills a process that the VM cannot outlive.
func (f *faultInjector) killVitalProcess(role string) error {
	floods, err := startFloods(f.lab)
	if err != nil {
		return err
	}
	defer f.lab.EndAttacker()
	// The kill fails if the VM has ended already, and what that has left is looked for all the same.
	_, killErr := f.kill(floods.VM, role)
	f.kills++
	ended := wait.Until(wait.Timeout/3, floods.VM.HasEnded)
	floods.Finish()
	wait.Until(wait.Timeout/3, func() bool { return len(f.orphans()) == 0 })

	orphans := f.orphans()
	f.breaches.AddIf(!ended, "the VM ran on without its %s", role)
	f.breaches.AddIf(len(orphans) > 0, "the death of %s left %s", role, orphans)
	for _, orphan := range orphans {
		_ = unix.Kill(orphan.PID, unix.SIGKILL) // It descends from this process, and may have ended.
	}
	return killErr
}

// kill returns the id of the process that it has killed. It signals only a process that belongs to the VM.
func (f *faultInjector) kill(vm *harness.VM, role string) (int, error) {
	status, err := f.lab.Inspect(vm)
	f.lab.Memory.Sample(vm)
	if err != nil {
		return 0, err
	}
	pid := status.Processes[role]
	if !slices.ContainsFunc(procfs.Descendants(vm.PID()), func(p procfs.Process) bool { return p.PID == pid }) {
		return 0, fmt.Errorf("the attacker has no %s", role)
	}
	return pid, unix.Kill(pid, unix.SIGKILL)
}

// orphans lists the descendants of this process that are not the bystander's.
func (f *faultInjector) orphans() []procfs.Process {
	bystander := f.lab.Bystander.PID()
	expected := append(procfs.Descendants(bystander), procfs.Process{PID: bystander, Name: "quoll"})
	isExpected := func(p procfs.Process) bool { return slices.Contains(expected, p) }
	return slices.DeleteFunc(procfs.Descendants(os.Getpid()), isExpected)
}
