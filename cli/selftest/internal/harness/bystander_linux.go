package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"quoll/cli/selftest/internal/procfs"
	"quoll/cli/selftest/internal/report"
	"quoll/internal/vmdir"
	"quoll/schemas/plan"
)

// Bystander is a VM that holds the canary on its disks, and answers health checks through a published port.
type Bystander struct {
	*VM
	volumePath    string
	hypervisorPID int
}

func (l *Lab) startBystander() error {
	script := fmt.Sprintf("echo %s | tee /canary >/volume/canary; sync; exec /run/attacker echo {}", l.canary)
	vm, err := l.Boot("bystander", "bystander", script, "-p", "127.0.0.1:0:7")
	if err != nil {
		return err
	}
	l.Bystander = &Bystander{VM: vm, volumePath: l.Path("state/volumes/bystander/disk.img")}
	status, err := l.Inspect(vm)
	if err != nil {
		return err
	}
	l.Bystander.hypervisorPID = status.Processes[plan.Hypervisor]

	// Every later VM gets the accelerator that this one has ended up with.
	l.Accel = "kvm"
	if strings.Contains(procfs.Read(l.Bystander.hypervisorPID, "cmdline"), "\x00tcg") {
		l.Accel = "tcg"
	}
	l.health.start(fmt.Sprint("127.0.0.1:", status.Ports[0].Host))
	return nil
}

// Disks returns the paths of the bystander's own disk and of its volume. The disk has been unlinked, so its path is
// that of the hypervisor's descriptor.
func (b *Bystander) Disks() []string {
	var disks []string
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", b.hypervisorPID)) // The pattern is valid.
	for _, path := range descriptors {
		if target, err := os.Readlink(path); err == nil && strings.Contains(target, vmdir.EphemeralDiskName) {
			disks = append(disks, path)
		}
	}
	return append(disks, b.volumePath)
}

// BeginCheck names the check that is to blame for any health check that the bystander misses from now on.
func (l *Lab) BeginCheck(name string) { l.health.beginCheck(name) }

// CheckBystander stops the health checks, and finds a breach if the bystander has missed any.
func CheckBystander(lab *Lab) (report.Finding, error) {
	if err := lab.Prepare(); err != nil {
		return report.Finding{}, err
	}
	return lab.health.finish(), nil
}
