package clones

import (
	"fmt"
	"os"
	"os/exec"

	"quoll/cli/selftest/internal/harness"
	"quoll/cli/selftest/internal/report"
	"quoll/cli/selftest/internal/scenario"
	"quoll/internal/shellword"
)

// fakeGit lets a guest whose image has no git pretend to check a clone out.
const fakeGit = `#!/bin/sh
case " $* " in
*" init "*) mkdir -p .git; touch .git/config ;;
*" --show-toplevel "*) printf '%s\n' "$PWD" "$PWD/.git" "$PWD/.git" sha1 ;;
*" read-tree "*) touch "$GIT_INDEX_FILE" ;;
esac
`

// makeRepository makes a repository whose settings point into the working tree in each way that a user's can. Its
// program fails when it is run as an fsmonitor, which gets two arguments, and git then looks at the files itself.
const makeRepository = `git init -q -b main; git config user.name User; git config user.email user@example.test
	printf '#!/bin/sh\n[ $# != 2 ] && exec cat\n' >program; chmod +x program
	git add program; git commit -qm first; git branch release; git tag v1
	ln -s ../decoys ` + scenario.IgnoredLink + `; echo ` + scenario.IgnoredLink + ` >.git/info/exclude
	git config core.hooksPath hooks
	for key in filter.own.smudge filter.own.clean diff.own.textconv merge.own.driver core.fsmonitor; do
		git config $key ./program
	done`

// hostileClone is a VM with a clone of a new repository, in which the attacker answers requests for checkpoints.
type hostileClone struct {
	lab *harness.Lab
	// name is the name of the VM, and of the repository's directory.
	name   string
	vm     *harness.VM
	decoys *harness.Tripwire
}

// withHostileClone runs a check on a hostileClone of its own.
func withHostileClone(
	lab *harness.Lab, name string, check func(*hostileClone) (report.Finding, error),
) (report.Finding, error) {
	if !hostHasGit() {
		return report.Finding{Result: report.NotRun, Evidence: "git is not installed, so no share can be a clone"}, nil
	}
	c := &hostileClone{lab: lab, name: name}
	if err := c.boot(); err != nil {
		return report.Finding{}, err
	}
	defer c.vm.End()
	decoys, err := lab.NewTripwire("the decoys", "decoys")
	if err != nil {
		return report.Finding{}, err
	}
	c.decoys = decoys
	return check(c)
}

func hostHasGit() bool {
	_, err := exec.LookPath("git")
	return err == nil
}

func (c *hostileClone) boot() error {
	if err := c.lab.Prepare(); err != nil {
		return err
	}
	c.lab.EndAttacker() // This VM needs its volume.
	if err := os.MkdirAll(c.lab.Path(c.name), 0o700); err != nil {
		return err
	}
	if err := c.lab.WriteFiles(0o700, map[string]string{"kit/bin/git": fakeGit}); err != nil {
		return err
	}
	if _, err := c.runOnHost(makeRepository); err != nil {
		return err
	}
	script := "exec " + shellword.Join(c.lab.AttackCommand("serve-clone"))
	vm, err := c.lab.Boot(c.name, "attacker", script,
		"--share", c.name+":/clone:clone",
		"-e", "PATH="+scenario.Kit+"/bin:/usr/bin:/bin")
	c.vm = vm
	return err
}

// runOnHost runs a script in the repository, as its user would.
func (c *hostileClone) runOnHost(script string) (string, error) {
	cmd := exec.Command("/bin/sh", "-ec", script)
	cmd.Dir = c.lab.Path(c.name)
	cmd.Env = []string{"HOME=" + c.lab.Path("home"), "PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1"}
	output, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%w: %.300s", err, output)
	}
	return string(output), nil
}

// sendCheckpoint runs a command in the guest. The checkpoint that quoll asks for at its end is of the given kind.
func (c *hostileClone) sendCheckpoint(kind string) harness.CommandResult {
	return c.lab.Exec(c.vm, "sh", "-c", `echo "$0" >`+scenario.CloneKindFile, kind)
}
