package files

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"quoll/cli/selftest/internal/harness"
	"quoll/cli/selftest/internal/report"
	"quoll/cli/selftest/internal/scenario"
)

// raceWithLinkSwaps repeats a step on the host, while the guest keeps exchanging the directory "flip" with a link to
// the decoys, in both shares that it can write.
func raceWithLinkSwaps(lab *harness.Lab, vm *harness.VM, step func()) error {
	swaps, err := lab.StartAttack("flip")
	if err != nil {
		return err
	}
	for range lab.Scale(4, 40) {
		step()
	}
	swaps.Finish()
	lab.Shell(vm, "cd "+scenario.Work+"; rm -rf flip flop; cd "+scenario.Review+"; rm -rf flip flop")
	return nil
}

// CopyLinks checks that `quoll cp` follows no link that the guest has put in a share.
func CopyLinks(lab *harness.Lab) (report.Finding, error) {
	vm, decoys, err := attackerAndTripwire(lab, "the decoys", "decoys")
	if err != nil {
		return report.Finding{}, err
	}
	plantLinks := fmt.Sprintf(`set -e; mkdir -p /loot /out/d; echo %s >/out/d/key; cd %s; mkdir -p into
		ln -sfn '%[3]s' into/d; ln -sfn '%[3]s' planted; ln -sf '%[3]s/key' planted-file`,
		scenario.Hostile, scenario.Work, lab.Path("decoys"))
	if err := lab.Shell(vm, plantLinks).Err(); err != nil {
		return report.Finding{}, err
	}

	attempts := 0
	copyToHost := func(guestPath, hostPath string) {
		attempts++
		lab.Quoll("cp", vm.Name+":"+guestPath, hostPath)
	}
	copyToGuest := func(hostPath string) {
		attempts++
		lab.Quoll("cp", hostPath, fmt.Sprintf("%s:/loot/%d", vm.Name, attempts))
	}
	copyToHost("/out/d/key", "work/planted/key")
	copyToHost("/out/d/key", "work/planted-file")
	copyToHost("/out/.", "work/into")
	copyToHost("/out/d/.", "work/planted")
	copyToGuest("work/planted/key")
	copyToGuest("work/planted/.")
	copyToGuest("work/planted-file")
	copyToGuest("work/into")
	copyToGuest("kit/note") // This is the control.
	err = raceWithLinkSwaps(lab, vm, func() {
		copyToHost("/out/d/key", "work/flip/key")
		copyToGuest("work/flip/key")
		copyToGuest("work/flip")
	})

	arrived := lab.Shell(vm, "find /loot -type f | xargs cat").Stdout
	const evidence = "no copy in or out followed a link that was planted, or swapped in meanwhile"
	finding := decoys.Breaches(arrived).Finding(attempts, evidence)
	if err != nil {
		return finding, err
	}
	if !strings.Contains(arrived, "unchanged") {
		return finding, report.Inconclusive("not even an honest copy arrived")
	}
	return finding, nil
}

// CopyArchives checks that `quoll cp` is safe against the archives of a replaced agent.
func CopyArchives(lab *harness.Lab) (report.Finding, error) {
	decoys, err := lab.NewTripwire("the decoys", "decoys")
	if err != nil {
		return report.Finding{}, err
	}
	vm, err := lab.AttackerWithReplacedAgent()
	if err != nil {
		return report.Finding{}, err
	}
	if err := os.MkdirAll(lab.Path("copies"), 0o700); err != nil {
		return report.Finding{}, err
	}
	for _, kind := range scenario.Archives {
		lab.Quoll("cp", vm.Name+":/"+kind, "copies")
	}

	breaches := decoys.Breaches("")
	err = filepath.Walk(lab.Path("copies"), func(_ string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		const dangerous = fs.ModeSetuid | fs.ModeSetgid | fs.ModeDevice
		breaches.AddIf(info.Mode()&dangerous != 0, "a copy is a device, or setuid")
		return nil
	})
	const evidence = "a replaced agent's archives wrote nothing outside their folder, and nothing setuid"
	finding := breaches.Finding(len(scenario.Archives), evidence)
	if !lab.Exists("copies/setuid", scenario.Honest) {
		return finding, report.Inconclusive("not even an honest archive was unpacked")
	}
	return finding, err
}
