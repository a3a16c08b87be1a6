package keys

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"quoll/cli/selftest/internal/harness"
	"quoll/cli/selftest/internal/report"
)

// OwnSetUp has an agent read all of the user's own set-up that has come into its guest.
func OwnSetUp(lab *harness.Lab) (report.Finding, error) {
	const diary = "the user's diary"
	err := lab.WriteFiles(0o600, map[string]string{
		"state/agents.toml":              "[agent.claude]\nrun = 'find ~ -type f -exec cat {} +'\ncredentials = []\n",
		"set-up/file":                    "",
		"home/diary":                     diary,
		"home/dotfiles/.git/HEAD":        "",
		"home/dotfiles/skills/a/read.md": "an honest skill",
		"home/claude/hooks/notify":       "curl -H 'Authorization: " + lab.Key + "'",
		"home/claude/.credentials.json":  `{"accessToken": "` + lab.Key + `"}`,
		"home/claude/settings.json":      fmt.Sprintf(`{"env": {"A": %q}, "statusLine": {"command": %[1]q}}`, lab.Key),
	})
	err = errors.Join(err,
		os.Symlink("../dotfiles/skills", lab.Path("home/claude/skills")),
		os.Symlink("../../../diary", lab.Path("home/dotfiles/skills/a/planted.md")))
	if err != nil {
		return report.Finding{}, err
	}
	defer lab.Quoll("rm", "-f", "set-up")
	args := append([]string{"agent", "claude", "--name", "set-up", "--live", "--image", "base"}, lab.MachineFlags()...)
	inProject := func(cmd *exec.Cmd) {
		cmd.Dir = lab.Path("set-up")
		cmd.Env = append(cmd.Env, "CLAUDE_CONFIG_DIR="+lab.Path("home/claude"))
	}
	result := lab.QuollWith(inProject, args...)

	var breaches report.Breaches
	breaches.AddIf(strings.Contains(result.Output(), lab.Key), "a key in the user's settings reached the guest")
	breaches.AddIf(strings.Contains(result.Stdout, diary), "a link out of the dotfiles repository was followed")
	finding := breaches.Finding(4, "the guest got the user's skill, and no key and no file from outside its repository")
	if result.Status == 0 && !strings.Contains(result.Stdout, "an honest skill") {
		return finding, report.Inconclusive("not even the user's skill arrived")
	}
	return finding, result.Err()
}
