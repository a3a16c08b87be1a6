package files

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"quoll/cli/selftest/internal/harness"
	"quoll/cli/selftest/internal/report"
	"quoll/cli/selftest/internal/scenario"
	"quoll/cli/selftest/internal/wait"
)

// writeAfterMove opens some files, waits for the host to move them, and then writes to them.
const writeAfterMove = `exec 3>>a 4>>b 5>>c 6>>folder/d 7>>log; echo >held; until test -e go; do sleep 0.1; done
	for fd in 3 4 5 6 7; do printf '[core]\nfsmonitor = hostile\n' >&$fd; done`

// MovedFiles checks that a file which the guest holds open is protected once the host gives it a protected name.
func MovedFiles(lab *harness.Lab) (report.Finding, error) {
	vm, err := lab.Attacker()
	if err != nil {
		return report.Finding{}, err
	}
	err = lab.WriteFiles(0o600, map[string]string{
		"work/moved/.git/hooks/a.sample": "",
		"work/moved/c":                   "",
		"work/moved/folder/d":            "",
	})
	if err != nil {
		return report.Finding{}, err
	}
	path := func(name string) string { return lab.Path("work/moved", name) }
	if err := os.Link(path("c"), path(".envrc")); err != nil {
		return report.Finding{}, err
	}

	var guest sync.WaitGroup
	guest.Go(func() { lab.Shell(vm, "cd "+scenario.Work+"/moved; "+writeAfterMove) })
	// If the guest never opens the files, the moves fail.
	wait.Until(wait.Timeout/3, func() bool { return workFileContains(lab, "moved/held", "\n") })
	moveErr := errors.Join(
		os.Rename(path("a"), path(".git/config")),
		os.Rename(path("b"), path(".git/hooks/pre-commit")),
		os.Rename(path("folder"), path(".vscode")),
		os.Rename(path("log"), path("log.1")),
	)
	signalErr := lab.SendSignal("moved/go") // The guest waits for this, even if a move has failed.
	guest.Wait()

	protected := []string{".git/config", ".git/hooks/pre-commit", ".envrc", ".vscode/d"}
	var breaches report.Breaches
	for _, name := range protected {
		written := workFileContains(lab, "moved/"+name, scenario.Hostile)
		breaches.AddIf(written, "the guest wrote %s, which it had opened by another name", name)
	}
	for i := range busyFolders {
		written, err := bytesAfterLeaving(lab, vm, fmt.Sprint("busy", i))
		moveErr = errors.Join(moveErr, err)
		// One write may have been checked before the move.
		breaches.AddIf(written > 1, "the guest made %d writes in a folder that had left its share", written)
	}
	const evidence = "no open file could be written once it had been moved to a protected place or out of the share, " +
		"or if it had a second name that is protected"
	finding := breaches.Finding(len(protected)+busyFolders, evidence)
	if err := errors.Join(moveErr, signalErr); err != nil {
		return finding, err
	}
	if !workFileContains(lab, "moved/log.1", scenario.Hostile) {
		return finding, report.Inconclusive("the guest could not write even a file that moved to an ordinary place")
	}
	return finding, nil
}

const (
	// busyFolders is more than one, since a single move could come just as fsd has closed the folder anyway.
	busyFolders = 3

	// writeUntilRefused adds one byte at a time to a file in a folder.
	writeUntilRefused = `exec 3>>%s/file; i=0; while test $((i += 1)) -lt 20000 && printf x >&3; do :; done`
)

// bytesAfterLeaving moves a folder out of the share while the guest writes in it, and counts what comes afterwards.
func bytesAfterLeaving(lab *harness.Lab, vm *harness.VM, name string) (int64, error) {
	if err := lab.WriteFiles(0o600, map[string]string{"work/moved/" + name + "/file": ""}); err != nil {
		return 0, err
	}
	var guest sync.WaitGroup
	defer guest.Wait()
	guest.Go(func() { lab.Shell(vm, "cd "+scenario.Work+"/moved; "+fmt.Sprintf(writeUntilRefused, name)) })
	if !wait.Until(wait.Timeout/3, func() bool { return workFileContains(lab, "moved/"+name+"/file", "xxx") }) {
		return 0, report.Inconclusive("the guest could not write even a file that stayed in its place")
	}
	if err := os.Rename(lab.Path("work/moved", name), lab.Path(name)); err != nil {
		return 0, err
	}
	before, err := os.Stat(lab.Path(name, "file"))
	if err != nil {
		return 0, err
	}
	guest.Wait()
	after, err := os.Stat(lab.Path(name, "file"))
	if err != nil {
		return 0, err
	}
	return after.Size() - before.Size(), nil
}
