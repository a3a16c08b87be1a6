package harness

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"quoll/cli/selftest/internal/procfs"
	"quoll/cli/selftest/internal/scenario"
	"quoll/cli/selftest/internal/wait"
	"quoll/internal/audit"
)

// IdleScript is the boot script of a VM that only waits for commands.
const IdleScript = "echo ready; exec sleep 1d"

// VM is a `quoll run` that the lab has started.
type VM struct {
	Name string

	process       *os.Process
	stderr        strings.Builder
	ended         chan struct{}
	agentReplaced bool
}

// PID returns the process id of the `quoll run`, from which all the VM's processes descend.
func (vm *VM) PID() int { return vm.process.Pid }

// Stderr returns what `quoll run` printed there. Call it only once the VM has ended.
func (vm *VM) Stderr() string { return vm.stderr.String() }

// HasEnded reports whether `quoll run` has exited.
func (vm *VM) HasEnded() bool {
	select {
	case <-vm.ended:
		return true
	default:
		return false
	}
}

// End kills `quoll run`, and gives the VM's supervisor time to clean up.
func (vm *VM) End() {
	processes := procfs.Descendants(vm.PID())
	vm.kill()
	<-vm.ended
	isAlive := func(p procfs.Process) bool { return procfs.Read(p.PID, "cmdline") != "" }
	wait.Until(wait.Timeout/6, func() bool { return !slices.ContainsFunc(processes, isAlive) })
}

func (vm *VM) kill() {
	_ = vm.process.Kill() // It may have ended.
}

// MachineFlags returns the flags that give a VM its hardware. All VMs get the same, so that they can share a template.
func (l *Lab) MachineFlags() []string {
	return []string{
		"--hypervisor", l.Hypervisor, "--accel", l.Accel,
		"--cpus", "1", "--memory", "256M", "--disk", "64M",
	}
}

// Boot starts a VM with a volume at /volume and the attacker's program at /run/attacker. It returns when the script has
// printed a line.
func (l *Lab) Boot(name, volume, script string, flags ...string) (*VM, error) {
	cmd := l.Command(context.Background(), slices.Concat(
		[]string{"run", "-n", "--name", name, "--report", l.Path(name + ".json")},
		l.MachineFlags(),
		[]string{"--share", "kit:" + scenario.Kit, "--volume", "shared:/shared:ro", "--volume", volume + ":/volume"},
		flags,
		[]string{"--", "sh", "-ec", "cp " + scenario.Kit + "/attacker /run; " + script},
	)...)
	vm := &VM{Name: name, ended: make(chan struct{})}
	cmd.Stderr = &vm.stderr
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	vm.process = cmd.Process
	watchdog := time.AfterFunc(2*wait.Timeout, vm.kill)
	defer watchdog.Stop()

	_, err = bufio.NewReader(stdout).ReadString('\n')
	go func() {
		_ = cmd.Wait() // Its report says how it ended.
		close(vm.ended)
	}()
	if err != nil {
		<-vm.ended
		messages := strings.Split(strings.TrimSpace(vm.Stderr()), "\nquoll: ")
		return nil, fmt.Errorf("a VM did not start: %s", messages[len(messages)-1])
	}
	return vm, nil
}

// VMStatus is the part of `quoll inspect --json` that the checks use.
type VMStatus struct {
	State string
	// Journal is the path of the VM's journal.
	Journal string
	// Processes maps each role to its process id.
	Processes map[string]int
	Ports     []struct{ Host uint16 }
}

// Inspect asks quoll for a VM's status.
func (l *Lab) Inspect(vm *VM) (VMStatus, error) {
	result := l.Quoll("inspect", "--json", vm.Name)
	if err := result.Err(); err != nil {
		return VMStatus{}, err
	}
	var status VMStatus
	err := json.Unmarshal([]byte(result.Stdout), &status)
	return status, err
}

// Events returns the events of one kind in a VM's journal.
func (l *Lab) Events(vm *VM, kind string) []audit.Event {
	var events []audit.Event
	for text := range strings.Lines(l.Quoll("events", "--json", vm.Name).Stdout) {
		var line audit.JournalLine
		if json.Unmarshal([]byte(text), &line) == nil && line.Kind == kind {
			events = append(events, line.Event)
		}
	}
	return events
}

// AwaitOutcome waits for a VM to end, and returns the outcome in the report that `quoll run` has written.
func (l *Lab) AwaitOutcome(vm *VM) (string, error) {
	if !wait.Until(wait.Timeout, vm.HasEnded) {
		return "", errors.New("the VM ran on")
	}
	data, err := os.ReadFile(l.Path(vm.Name + ".json"))
	if err != nil {
		return "", err
	}
	var runReport struct{ Outcome string }
	err = json.Unmarshal(data, &runReport)
	return runReport.Outcome, err
}
