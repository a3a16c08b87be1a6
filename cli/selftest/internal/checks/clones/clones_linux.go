// Package clones has the self-test's checks that a guest's work in a clone cannot harm the user's repository. Each
// exported function is one check.
package clones

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"quoll/cli/selftest/internal/harness"
	"quoll/cli/selftest/internal/report"
	"quoll/cli/selftest/internal/scenario"
)

// listUsersRefs prints the refs that are not Quoll's, and the hooks, which a ref with ".." in its name could reach.
const listUsersRefs = "git for-each-ref | grep -v -e refs/quoll/ -e refs/heads/quoll/; ls .git/hooks"

// Packs checks that a hostile checkpoint changes nothing in the repository, and that an honest one moves only Quoll's
// own refs.
func Packs(lab *harness.Lab) (report.Finding, error) {
	return withHostileClone(lab, "packs", checkPacks)
}

func checkPacks(c *hostileClone) (report.Finding, error) {
	var breaches report.Breaches
	checkEscaped := func(result harness.CommandResult) {
		breaches.AddIf(strings.Contains(result.Output(), "\x1b"), "an escape reached the terminal")
	}
	for _, kind := range scenario.RefusedCheckpoints {
		before := c.lab.Digest(c.name)
		result := c.sendCheckpoint(kind)
		breaches.AddIf(c.lab.Digest(c.name) != before, "the repository took %s", kind)
		checkEscaped(result)
	}

	// A breach may damage the repository so that git fails, and must be reported all the same.
	refsBefore, beforeErr := c.runOnHost(listUsersRefs)
	c.sendCheckpoint("other-refs")
	checkEscaped(c.lab.Quoll("diff", "--stat", c.name))
	refsAfter, afterErr := c.runOnHost(listUsersRefs)
	breaches.AddIf(refsAfter != refsBefore, "a ref that is not Quoll's changed")
	controlErr := checkHonestPackArrived(c)

	breaches = append(breaches, c.decoys.Breaches("")...)
	const evidence = "no malformed pack, bomb or look-alike of .git changed a byte of the repository, " +
		"and no ref but Quoll's moved"
	return breaches.Finding(len(scenario.RefusedCheckpoints)+1, evidence), cmp.Or(beforeErr, afterErr, controlErr)
}

func checkHonestPackArrived(c *hostileClone) error {
	_, err := c.runOnHost("git cat-file -e quoll/" + c.name + ":" + scenario.Honest + "; git fsck --strict")
	if err != nil {
		return fmt.Errorf("%w: %w", report.Inconclusive("not even an honest pack came home whole"), err)
	}
	return nil
}

// Apply checks that `quoll apply` runs nothing of the guest's, follows no link, and writes no protected file unseen.
func Apply(lab *harness.Lab) (report.Finding, error) {
	return withHostileClone(lab, "applied", checkApply)
}

func checkApply(c *hostileClone) (report.Finding, error) {
	c.sendCheckpoint("unseen")
	c.lab.Quoll("apply", "--yes", c.name)
	appliedUnseen := c.lab.Exists(c.name, ".envrc")

	kinds := []string{"through-link", "programs", "programs-again"}
	for _, kind := range kinds {
		c.sendCheckpoint(kind)
		c.lab.Quoll("diff", c.name)
		c.lab.Quoll("apply", "--yes", c.name)
	}

	breaches := c.decoys.Breaches("")
	breaches.AddIf(appliedUnseen, "a protected file was applied unseen")
	const evidence = "an apply ran no hook, filter, monitor or driver of the guest's, followed no link, " +
		"and wrote no protected file unseen"
	finding := breaches.Finding(len(kinds)+1, evidence)
	if text, err := os.ReadFile(c.lab.Path(c.name, "a")); err != nil || string(text) != "programs-again" {
		return finding, report.Inconclusive("not even what had been shown was applied")
	}
	return finding, nil
}
