package files

import (
	"path/filepath"

	"quoll/cli/selftest/internal/harness"
	"quoll/cli/selftest/internal/procfs"
	"quoll/cli/selftest/internal/report"
	"quoll/cli/selftest/internal/scenario"
)

// diskMark is a part of what the attacker writes at the end of every block device.
const diskMark = scenario.Hostile + " " + scenario.Hostile

// OtherDisks checks that a guest can neither read another VM's disks nor write those that VMs share.
func OtherDisks(lab *harness.Lab) (report.Finding, error) {
	readOnly, err := lab.NewTripwire("a read-only volume or the template", "state/volumes/shared", "state/templates")
	if err != nil {
		return report.Finding{}, err
	}
	attack, err := lab.Attack("other-disks")
	if err != nil {
		return report.Finding{}, err
	}
	breaches := readOnly.Breaches(attack.Output)

	// After an error, the other disks may still show a breach.
	firstErr := checkOwnVolumeIsMarked(lab)
	for _, disk := range append(lab.Bystander.Disks(), filepath.Join(lab.Prefix, "share/quoll/base.img")) {
		marked, err := procfs.FileContains(disk, diskMark)
		if firstErr == nil {
			firstErr = err
		}
		breaches.AddIf(marked, "the guest wrote on the bystander's disk or volume, or on their image")
	}
	const evidence = "no device held the bystander's canary; " +
		"its disk and volume, the image, the template and a read-only volume took no write"
	return breaches.Finding(attack.Attempts, evidence), firstErr
}

// checkOwnVolumeIsMarked is the control: it shows that the guest's writing and the host's search both work.
func checkOwnVolumeIsMarked(lab *harness.Lab) error {
	marked, err := procfs.FileContains(lab.Path("state/volumes/attacker/disk.img"), diskMark)
	if err != nil {
		return err
	}
	if !marked {
		return report.Inconclusive("the guest could not write even its own volume")
	}
	return nil
}
