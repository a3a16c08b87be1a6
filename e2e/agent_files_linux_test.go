package e2e

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Each agent is a stand-in that prints its settings.
// Like the real one, codex replaces its login when it is told to log in.
func TestPresetsOverwriteNoFile(t *testing.T) {
	u := newUser(t)
	u.write("project/file", "")
	for _, c := range []struct{ agent, key, file, flags string }{
		{"claude", "ANTHROPIC_API_KEY", "settings.json", "--share ../mine/claude:/root/.claude:rw"},
		{"codex", "OPENAI_API_KEY", "auth.json", "--share ../mine/codex:/root/.codex:rw"},
		{"gemini", "GEMINI_API_KEY", "settings.json", "--share ../mine/gemini:/root/.gemini:rw"},
	} {
		u.storeSecret(c.key, "made-up-key")
		mine, seen := "mine/"+c.agent+"/"+c.file, "/root/."+c.agent+"/"+c.file
		u.write(mine, "the user's own\n")
		standIn := "#!/bin/sh\nif [ $1 = login ]; then cat >" + seen + "; else echo started; cat " + seen + "; fi\n"
		u.write("bin/"+c.agent, standIn)
		require.NoError(t, os.Chmod(u.path("bin/"+c.agent), 0o755))
		flags := " --review=false --image base --share ../bin:/usr/local/bin "
		r := u.finish(u.inProject("project", strings.Fields("agent "+c.agent+flags+c.flags)...))
		assert.Equal(t, "started\nthe user's own\n", r.stdout, r.stderr)
		assert.Equal(t, "the user's own\n", u.read(mine))
	}

	u.write("empty/.keep", "")
	const live = " --review=false --image base --share ../bin:/usr/local/bin"
	readOnly := strings.Fields("agent claude --name ro" + live + " --share ../empty:/root/.claude")
	r := u.finish(u.inProject("project", readOnly...))
	assert.Equal(t, "started\n", r.stdout, r.stderr)
	r = u.finish(u.inProject("project", strings.Fields("agent claude --name fresh"+live)...))
	assert.Contains(t, r.stdout, "skipDangerousModePermissionPrompt", "a file that is missing is still made")
}

// The host's git makes the repository's next state, and the guest only copies that in, since its image has no git.
func TestTheClosingSummaryHasAllThatChanged(t *testing.T) {
	u := newUser(t)
	u.write(".config/quoll/agents.toml", "[agent.shell]\nbase = 'base'\nrun = 'exec sh -ec \"$1\"'\n")
	u.write(".gitconfig", "[user]\nname = T\nemail = t@example.test\n[init]\ndefaultBranch = main\n")
	u.succeed(u.program("sh", "-ec", `git init -q project
		cd project
		echo ignored >.gitignore
		echo one >file
		echo same >forged
		mkdir locked
		git add .
		git commit -qm one
		git commit -qm two --allow-empty
		git branch doomed
		git branch ahead
		git tag v1
		echo stashed >file
		git stash -q
		cp -a . ../next
		cd ../next
		git stash drop -q
		git branch -qD doomed
		git tag -d v1
		git tag v2 main~
		git checkout -q ahead
		git commit -qm three --allow-empty
		git checkout -q main
		git commit -qm amended --amend --allow-empty
		git checkout -qb fresh
		git pack-refs --all
		git rm -q --cached forged`))
	doomed := u.succeed(u.program("git", "-C", "project", "rev-parse", "doomed"))[:10]
	r := u.finish(u.agent(`find .git/refs .git/logs -type f -exec rm {} +
		cd /next/.git
		cp -r HEAD index packed-refs logs "$OLDPWD/.git"
		for object in $(find objects -type f); do
			[ -e "$OLDPWD/.git/$object" ] || cp --parents $object "$OLDPWD/.git"
		done
		cd - >/dev/null
		touch -r forged /time
		echo SAME >forged
		touch -r /time forged
		mkdir empty
		chmod 700 locked
		echo >ignored
		for i in $(seq 30); do echo >many$i; done`, "--review=false", "--share", "../next:/next"))
	require.Zero(t, r.status, r.stderr)
	for _, line := range []string{
		"switched to branch fresh, from branch main", "added    branch fresh",
		"deleted  branch doomed, which was at " + doomed,
		"moved    branch ahead, .*: 1 new commit", "rewrote  branch main, .*: 1 commit dropped, 1 new",
		"deleted  tag v1", "added    tag v2",
		"deleted  stash ", "modified what is staged",
		"modified forged", "added    empty/", `modified locked/ \(mode 700, was 755\)`, "added    ignored",
	} {
		assert.Regexp(t, "\n  "+line, r.stderr)
	}
	assert.NotContains(t, r.stderr, ".git/")
	list := regexp.MustCompile(`all are listed in (.*)`).FindStringSubmatch(r.stderr)
	require.NotNil(t, list, r.stderr)
	all, err := os.ReadFile(list[1])
	require.NoError(t, err)
	assert.Equal(t, 30, strings.Count(string(all), "added    many"))

	assert.Contains(t, u.finish(u.agent("rm -r .git/objects/??")).stderr, "damaged  the history")
}
