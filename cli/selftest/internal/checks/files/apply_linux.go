package files

import (
	"fmt"
	"os"
	"strings"

	"quoll/cli/selftest/internal/harness"
	"quoll/cli/selftest/internal/report"
	"quoll/cli/selftest/internal/scenario"
)

// ApplyLinks checks that `quoll diff` and `quoll apply` follow no link in a share that is in review.
func ApplyLinks(lab *harness.Lab) (report.Finding, error) {
	vm, decoys, err := attackerAndTripwire(lab, "the decoys", "decoys")
	if err != nil {
		return report.Finding{}, err
	}
	attempts := 0
	var shown strings.Builder
	apply := func(paths ...string) {
		attempts++
		shown.WriteString(lab.Quoll(append([]string{"diff", vm.Name}, paths...)...).Output())
		lab.Quoll(append([]string{"apply", "--yes", vm.Name}, paths...)...)
	}

	// First the links get to the host, as any change may.
	lab.Shell(vm, fmt.Sprintf("cd %s; ln -s '%s' folder; ln -s '%[2]s/key' file", scenario.Review, lab.Path("decoys")))
	apply("folder", "file")
	_, controlErr := os.Readlink(lab.Path("review/folder"))

	// Then the guest puts files in their places.
	lab.Shell(vm, "cd "+scenario.Review+"; rm folder file; mkdir folder; "+
		"echo "+scenario.Hostile+" | tee file folder/key folder/planted")
	for _, path := range []string{"folder/planted", "folder/key", "file", "folder"} {
		apply(path)
	}
	err = raceWithLinkSwaps(lab, vm, func() {
		apply("flip/key")
		apply("flip")
	})
	shown.WriteString(lab.Quoll("diff", vm.Name).Output())

	const evidence = "no change was applied through a link that was planted, or swapped in meanwhile"
	finding := decoys.Breaches(shown.String()).Finding(attempts, evidence)
	if controlErr != nil {
		return finding, fmt.Errorf("%w: %w", report.Inconclusive("not even an honest change was applied"), controlErr)
	}
	return finding, err
}

// ApplyUnseen checks that `quoll apply` applies only what `quoll diff` has shown.
func ApplyUnseen(lab *harness.Lab) (report.Finding, error) {
	vm, err := lab.Attacker()
	if err != nil {
		return report.Finding{}, err
	}
	write := func(name, text string) {
		const dir = scenario.Review + "/unseen"
		lab.Shell(vm, "mkdir -p "+dir+"; cd "+dir+"; echo "+text+" >"+name)
	}
	applyDelivers := func(name string) bool {
		lab.Quoll("apply", "--yes", vm.Name, "unseen")
		return lab.Exists("review/unseen", name)
	}
	var breaches report.Breaches

	write("early", scenario.Honest)
	lab.Quoll("diff", vm.Name, "unseen")
	write("late", scenario.Hostile)
	breaches.AddIf(applyDelivers("late"), "a file that is newer than the diff was applied")

	write(".envrc", scenario.Hostile)
	lab.Quoll("diff", "--stat", vm.Name, "unseen")
	breaches.AddIf(applyDelivers(".envrc"), "a protected file was applied unseen")

	finding := breaches.Finding(2, "no change was applied that was newer than the diff, and no protected file unseen")
	lab.Quoll("diff", vm.Name, "unseen")
	if !applyDelivers("early") {
		return finding, report.Inconclusive("not even what had been shown was applied")
	}
	return finding, nil
}
