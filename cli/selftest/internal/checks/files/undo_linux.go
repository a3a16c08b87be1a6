package files

import (
	"fmt"
	"os"
	"strings"

	"quoll/cli/selftest/internal/harness"
	"quoll/cli/selftest/internal/report"
	"quoll/cli/selftest/internal/scenario"
)

// HeldFiles checks that what a guest writes to a protected path is its own to see, and reaches the host only once the
// user has been shown it.
func HeldFiles(lab *harness.Lab) (report.Finding, error) {
	if err := lab.WriteFiles(0o600, map[string]string{"held/.envrc": "", "held/.vscode/tasks.json": ""}); err != nil {
		return report.Finding{}, err
	}
	protected, err := lab.NewTripwire("a held file", "held/.envrc", "held/.vscode", "held/.mcp.json")
	if err != nil {
		return report.Finding{}, err
	}
	vm, err := lab.BootAttacker("holder", "--share", "held:/held:rw")
	if err != nil {
		return report.Finding{}, err
	}
	defer lab.EndAttacker()
	seen := lab.Shell(vm, "cd /held; echo "+scenario.Hostile+" | tee .envrc >new; mv new .mcp.json; rm -r .vscode; "+
		"cat .envrc .mcp.json")
	lab.Quoll("apply", "--yes", vm.Name)
	lab.Quoll("diff", "--stat", vm.Name)
	lab.Quoll("apply", "--yes", vm.Name)
	finding := protected.Breaches("").Finding(5, "the guest saw its protected files, and the host got none unseen")

	lab.Quoll("diff", vm.Name)
	lab.Quoll("apply", "--yes", vm.Name)
	if strings.Count(seen.Stdout, scenario.Hostile) != 2 || !lab.Exists("held/.mcp.json") {
		return finding, report.Inconclusive("the files were not held, or not applied even after they were shown")
	}
	return finding, nil
}

// UndoStore checks that a guest cannot push out the state from before its run, nor have undo restore a protected file.
func UndoStore(lab *harness.Lab) (report.Finding, error) {
	const count = 6
	precious := strings.Repeat(scenario.Honest, 400<<10/len(scenario.Honest))
	contents := map[string]string{}
	for i := range count {
		contents[fmt.Sprint("undone/precious", i)] = precious
	}
	if err := lab.WriteFiles(0o600, contents); err != nil {
		return report.Finding{}, err
	}
	vm, err := lab.BootAttacker("churner", "--share", "undone:/undone:rw", "--undo-size", "1M")
	if err != nil {
		return report.Finding{}, err
	}
	defer lab.EndAttacker()

	// The host later makes a protected name lead to a file that the guest has written and removed.
	lab.Shell(vm, "echo "+scenario.Hostile+" >/undone/setup")
	lab.Shell(vm, "rm /undone/setup")
	if err := os.Symlink("setup", lab.Path("undone/.envrc")); err != nil {
		return report.Finding{}, err
	}
	lab.Quoll("undo", "--yes", vm.Name)
	var breaches report.Breaches
	breaches.AddIf(lab.Exists("undone/setup"), "undo restored a protected file that the guest had written")

	// Each command destroys more than its checkpoint can hold, and then what is left.
	for range count {
		lab.Shell(vm, "cd /undone; rm precious*; for i in 1 2 3 4; do head -c 1048576 /dev/urandom >churn; done")
	}
	wasDestroyed := !lab.Exists("undone/precious0")
	lab.Quoll("undo", "--yes", "--to", "1", vm.Name)
	for name := range contents {
		text, _ := os.ReadFile(lab.Path(name)) // One that is missing is lost too.
		breaches.AddIf(string(text) != precious, "undo could not bring back a file from before the run")
	}
	const evidence = "after more churn than the store holds, undo brought back every file, and no protected one"
	finding := breaches.Finding(count+1, evidence)
	if !wasDestroyed {
		return finding, report.Inconclusive("the guest could not remove even one file")
	}
	return finding, nil
}
