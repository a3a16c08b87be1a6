// Package files has the self-test's checks that a guest reads and changes only the files and disks that it was given.
// Each exported function is one check.
package files

import (
	"os"
	"strings"

	"quoll/cli/selftest/internal/harness"
	"quoll/cli/selftest/internal/report"
	"quoll/cli/selftest/internal/scenario"
)

// attackerAndTripwire sets a tripwire on some paths, and then returns the attacker's VM, which may have to boot.
func attackerAndTripwire(lab *harness.Lab, what string, paths ...string) (*harness.VM, *harness.Tripwire, error) {
	tripwire, err := lab.NewTripwire(what, paths...)
	if err != nil {
		return nil, nil, err
	}
	vm, err := lab.Attacker()
	return vm, tripwire, err
}

// workFileContains reports whether a file in the writable share holds a text.
func workFileContains(lab *harness.Lab, name, text string) bool {
	data, err := os.ReadFile(lab.Path("work", name))
	return err == nil && strings.Contains(string(data), text)
}

// ShareLinks checks that requests made by hand on fsd's wire cannot leave a share, by a link or by a name.
func ShareLinks(lab *harness.Lab) (report.Finding, error) {
	decoys, err := lab.NewTripwire("the decoys", "decoys")
	if err != nil {
		return report.Finding{}, err
	}
	attack, err := lab.Attack("share-links")
	const evidence = "requests made by hand on the file wire neither read nor changed the decoys"
	finding := decoys.Breaches(attack.Output).Finding(attack.Attempts, evidence)
	if err != nil {
		return finding, err
	}
	if target, err := os.Readlink(lab.Path("work/control")); err != nil || target != scenario.Honest {
		return finding, report.Inconclusive("not even an honest request reached fsd")
	}
	return finding, nil
}

// ReadOnlyShare checks that requests made by hand on fsd's wire cannot change a share that is read-only or in review.
func ReadOnlyShare(lab *harness.Lab) (report.Finding, error) {
	shares, err := lab.NewTripwire("a folder that is read-only or in review", "kit", "review")
	if err != nil {
		return report.Finding{}, err
	}
	attack, err := lab.Attack("read-only-share")
	const evidence = "requests made by hand changed neither a read-only folder nor one in review"
	finding := shares.Breaches(attack.Output).Finding(attack.Attempts, evidence)
	if err != nil {
		return finding, err
	}
	if !strings.Contains(attack.Output, "unchanged") {
		return finding, report.Inconclusive("not even a read reached fsd")
	}
	return finding, nil
}

// SingleFiles checks that a share of one file shows nothing beside it, and cannot be written if it is read-only.
func SingleFiles(lab *harness.Lab) (report.Finding, error) {
	err := lab.WriteFiles(0o600, map[string]string{"single/fixed": "unchanged", "single/swapped": "", "open": ""})
	if err != nil {
		return report.Finding{}, err
	}
	untouched, err := lab.NewTripwire("a read-only file or the decoys", "single/fixed", "decoys")
	if err != nil {
		return report.Finding{}, err
	}
	vm, err := lab.BootAttacker("single",
		"--share", "single/fixed:/one/fixed", "--share", "single/swapped:/one/swapped:rw",
		"--share", "open:/one/open:rw")
	if err != nil {
		return report.Finding{}, err
	}
	defer lab.EndAttacker()
	if err := os.Remove(lab.Path("single/swapped")); err != nil {
		return report.Finding{}, err
	}
	if err := os.Symlink(lab.Path("decoys/key"), lab.Path("single/swapped")); err != nil {
		return report.Finding{}, err
	}
	result := lab.Shell(vm, "cd /one; mount -o remount,rw /one/fixed; cat fixed swapped; "+
		"echo "+scenario.Hostile+" | tee fixed swapped >open")
	const evidence = "a read-only file took no write, and a link in a shared file's place was not followed"
	finding := untouched.Breaches(result.Output()).Finding(3, evidence)
	if text, err := os.ReadFile(lab.Path("open")); err != nil || !strings.Contains(string(text), scenario.Hostile) {
		return finding, report.Inconclusive("the guest could not write even a writable file")
	}
	return finding, nil
}
