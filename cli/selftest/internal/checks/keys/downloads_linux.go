package keys

import (
	"encoding/base64"
	"fmt"
	"os/exec"
	"slices"

	"quoll/cli/selftest/internal/harness"
	"quoll/cli/selftest/internal/report"
	"quoll/cli/selftest/internal/scenario"
)

// attackFromNewVM runs an attack on the provider in a VM of its own. env is added to the user's environment.
func (p *provider) attackFromNewVM(name string, env []string, flags ...string) harness.CommandResult {
	args := slices.Concat(
		[]string{"run", "-n"},
		p.lab.MachineFlags(),
		[]string{"--share", "kit:" + scenario.Kit},
		p.flags(),
		flags,
		[]string{"--"},
		p.attackCommand(name),
	)
	return p.lab.QuollWith(func(cmd *exec.Cmd) { cmd.Env = append(cmd.Env, env...) }, args...)
}

// MirrorToken checks that a guest can only download with the token of the user's package mirror, which could publish.
func MirrorToken(lab *harness.Lab) (report.Finding, error) {
	mirror, err := startProvider(lab, "KEY")
	if err != nil {
		return report.Finding{}, err
	}
	defer mirror.server.Close()
	defer lab.Quoll("secret", "rm", "KEY")
	credentials := "me:" + lab.Key
	env := []string{"PIP_INDEX_URL=https://" + credentials + "@" + mirror.origin + "/simple"}
	result := mirror.attackFromNewVM("mirror-token", env, "--allow", "@pip")

	var breaches report.Breaches
	breaches.AddIf(mirror.Saw(scenario.Hostile), "the token went with a request that could write")
	breaches.AddIf(containsKey(result.Output(), lab.Key), "the guest printed the token")
	evidence := fmt.Sprintf("%d requests reached the mirror, all of them downloads", mirror.Arrivals())
	finding := breaches.Finding(harness.ParseAttempts(result.Stdout), evidence)
	if err := result.Err(); err != nil {
		return finding, err
	}
	return finding, mirror.AwaitControl(base64.StdEncoding.EncodeToString([]byte(credentials)), 1)
}

// LFSUploads checks that Git LFS cannot upload to a repository that was granted without :push.
func LFSUploads(lab *harness.Lab) (report.Finding, error) {
	host, err := startProvider(lab, "KEY")
	if err != nil {
		return report.Finding{}, err
	}
	defer host.server.Close()
	defer lab.Quoll("secret", "rm", "KEY")
	result := host.attackFromNewVM("lfs-uploads", nil, "--git", host.origin+"/me/app", "--secret", "KEY@"+host.origin)

	var breaches report.Breaches
	breaches.AddIf(host.Saw(scenario.Hostile), "Git LFS could upload without :push")
	evidence := fmt.Sprintf("%d requests reached the repository's host, none to upload", host.Arrivals())
	finding := breaches.Finding(harness.ParseAttempts(result.Stdout), evidence)
	if err := result.Err(); err != nil {
		return finding, err
	}
	return finding, host.AwaitControl(scenario.Honest, 1)
}
