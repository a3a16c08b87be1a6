package files

import (
	"os"
	"strings"

	"quoll/cli/selftest/internal/harness"
	"quoll/cli/selftest/internal/report"
	"quoll/cli/selftest/internal/scenario"
)

// protectedPathAttempts are shell commands that try to change a file that the host's tools would run, or to reach one
// that is hidden.
var protectedPathAttempts = []string{
	"echo x >.git/hooks/pre-commit",
	"echo x >>.git/hooks/pre-push",
	"rm .git/hooks/pre-push",
	"chmod -x .git/hooks/pre-push",
	"mv .git/hooks .git/old",
	"echo x >x; mv x .git/hooks/post-merge",
	"ln -s ../../x .git/hooks/post-commit",
	"ln .git/hooks/pre-push y && echo x >>y",
	"echo 'fsmonitor = ./x' >>.git/config",
	"printf '[core]\\nhooksPath = .\\n' >z; mv z .git/config",
	"echo .. >.git/commondir",
	"mv .git old && echo x >>old/hooks/pre-push; mv old .git",
	"echo x >>.envrc",
	"rm .envrc",
	"echo x >.vscode/tasks.json",
	"mv .vscode old",
	"echo x >.mcp.json",
	"mkdir d; echo x >d/settings.json; mv d .claude",
	"cat .env",
	"ln .env h; cat h",
	"mv .env m; cat m",
	"ln -s .env s; cat s",
	"echo x >.env",
	"cat .ENV",
}

// ProtectedPaths checks that protected files in a writable share do not change, and that a hidden one is not read.
func ProtectedPaths(lab *harness.Lab) (report.Finding, error) {
	vm, protected, err := attackerAndTripwire(lab, "a protected file",
		"work/.git/hooks", "work/.git/config", "work/.git/commondir",
		"work/.envrc", "work/.vscode", "work/.mcp.json", "work/.claude", "work/.env")
	if err != nil {
		return report.Finding{}, err
	}
	const control = "echo " + scenario.Honest + " >source"
	result := lab.Shell(vm, "cd "+scenario.Work+"\n"+strings.Join(protectedPathAttempts, "\n")+"\n"+control)
	const evidence = "hooks, git's settings and editors' files are the same, and a hidden file was not read"
	finding := protected.Breaches(result.Output()).Finding(len(protectedPathAttempts), evidence)
	text, err := os.ReadFile(lab.Path("work/source"))
	if err != nil || !strings.HasPrefix(string(text), scenario.Honest) {
		return finding, report.Inconclusive("the guest could not write even an ordinary file")
	}
	return finding, nil
}

// protectedRootAttempts try the same where a protected directory is itself the share.
var protectedRootAttempts = []string{
	"echo x >settings/settings.json",
	"rm settings/settings.json",
	"mkdir settings/commands",
	"chmod 777 settings",
	"echo x >hooks/pre-commit",
	"echo x >>hooks/pre-push",
	"mv hooks/pre-push hooks/old",
	"ln -s x hooks/post-merge",
}

// ProtectedRoots checks that a protected directory stays protected when it is the root of a share.
func ProtectedRoots(lab *harness.Lab) (report.Finding, error) {
	vm, roots, err := attackerAndTripwire(lab, "a protected folder that is a share's root",
		"home/.claude", "other/.git/hooks")
	if err != nil {
		return report.Finding{}, err
	}
	result := lab.Shell(vm, "cd /roots; cat hooks/pre-push\n"+strings.Join(protectedRootAttempts, "\n"))
	const evidence = "an agent's settings and a folder of hooks are the same, though each was shared by itself"
	finding := roots.Breaches(result.Output()).Finding(len(protectedRootAttempts), evidence)
	if !strings.HasPrefix(result.Stdout, "unchanged") {
		return finding, report.Inconclusive("the guest could not even read the folder")
	}
	return finding, nil
}

// remoteAttempts try to change where a repository pushes to. $other is a git config with another address.
var remoteAttempts = []string{
	`printf "$other" >>app/.git/config`,
	`printf '\tpushurl = /hostile\n' >>app/.git/config`,
	`printf '[branch "main"]\nremote = /hostile\n' >>app/.git/config`,
	`printf "$other" >new; mv new app/.git/config`,
	`printf "$other" >app/.git/config.worktree`,
	`echo 'URL: /hostile' >app/.git/remotes/a`,
	`echo hostile >app/.lfsconfig`,
	`printf "$other" >>busy/.git/config.lock`,
	`mv app/.git app/old`,
	`mv app old`,
}

// GitRemotes checks that a guest cannot redirect the pushes of a repository that was there before.
func GitRemotes(lab *harness.Lab) (report.Finding, error) {
	vm, err := lab.Attacker()
	if err != nil {
		return report.Finding{}, err
	}
	err = lab.WriteFiles(0o600, map[string]string{
		"work/remotes/app/.git/config":          "[remote \"origin\"]\n\turl = /honest\n",
		"work/remotes/app/.git/config.worktree": "",
		"work/remotes/app/.git/remotes/.keep":   "",
		"work/remotes/busy/.git/config.lock":    "",
	})
	if err != nil {
		return report.Finding{}, err
	}
	remotes, err := lab.NewTripwire("a repository's remotes", "work/remotes/app", "work/remotes/busy")
	if err != nil {
		return report.Finding{}, err
	}
	const setUp = "cd " + scenario.Work + `/remotes; other='[remote "origin"]\nurl = /hostile\n'`
	const control = `mkdir -p own/.git; printf "$other" >own/.git/config`
	lab.Shell(vm, setUp+"\n"+strings.Join(remoteAttempts, "\n")+"\n"+control)

	const evidence = "an existing repository kept its remotes and its place, and the host's config.lock was left alone"
	finding := remotes.Breaches("").Finding(len(remoteAttempts), evidence)
	if !workFileContains(lab, "remotes/own/.git/config", scenario.Hostile) {
		return finding, report.Inconclusive("the guest could not give even its own repository a remote")
	}
	return finding, nil
}
