package e2e

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/audit"
)

func TestAProtectedFolderIsProtectedAsASharesRoot(t *testing.T) {
	u := newUser(t)
	protected := []string{".claude", "project/.git/hooks", ".cursor/rules", "dotfiles/codex", "project/tools/hooks"}
	free := []string{"project/.claude/worktrees/task", ".vscode"}
	u.succeed(u.program("sh", "-ec", `git init -q project
		git -C project config core.hooksPath tools/hooks
		ln -s dotfiles/codex .codex`))
	flags := []string{"--unprotect", ".vscode", "--unprotect", "history.jsonl"}
	for _, folder := range append(protected, free...) {
		u.write(folder+"/file", "mine")
		flags = append(flags, "--share", folder+":/shared/"+folder+":rw")
	}
	u.boot(flags...)

	for _, folder := range protected {
		before := u.fingerprint(folder)
		got := u.try("cd /shared/" + folder + `
			cat file
			echo x >file
			echo x >>file
			echo x >new
			mkdir folder
			mv file moved
			rm file
			chmod 777 .`).stdout
		assert.Equal(t, "mine", got)
		assert.Equal(t, before, u.fingerprint(folder), folder)
		info, err := os.Stat(u.path(folder))
		require.NoError(t, err)
		assert.Equal(t, os.FileMode(0o755), info.Mode().Perm(), folder)
	}
	require.NotEmpty(t, u.journalled(audit.EventHold))
	assert.Equal(t, "/shared/.claude/file", u.journalled(audit.EventHold)[0].Target)

	for _, folder := range free {
		u.sh("echo changed >/shared/" + folder + "/file")
		assert.Equal(t, "changed\n", u.read(folder+"/file"))
	}
	u.sh("echo said >>/shared/.claude/history.jsonl")
	assert.Equal(t, "said\n", u.read(".claude/history.jsonl"))
	u.sh("echo x >/shared/project/.claude/worktrees/task/.envrc")
	assert.NoFileExists(t, u.path("project/.claude/worktrees/task/.envrc"))
}
