package protect

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/cli/internal/config"
	"quoll/cli/internal/plan"
)

func TestWhichRootsAreProtected(t *testing.T) {
	home, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	t.Setenv("HOME", home)
	for _, folder := range []string{
		"project/.git/hooks/own/.git", "project/.git/modules/m/HEAD", "project/.git/modules/m/objects",
		"project/.git/modules/m/refs",
		"bare/HEAD", "bare/objects", "bare/refs", "bare/main/.git", "dotfiles/.git", "dotfiles/codex/prompts",
		"linked/.git", "linked/scripts",
	} {
		require.NoError(t, os.MkdirAll(filepath.Join(home, folder), 0o755))
	}
	require.NoError(t, os.Symlink("dotfiles/codex", filepath.Join(home, ".codex")))
	require.NoError(t, os.Symlink(".", filepath.Join(home, ".zed")))
	require.NoError(t, os.Symlink("../scripts", filepath.Join(home, "linked/.git/hooks")))
	globs := func(folder string, unprotect ...string) []string {
		redirects := []string{filepath.Join(home, "project/tools/hooks"), filepath.Join(home, "dotfiles")}
		share := config.Share{Host: filepath.Join(home, folder), Guest: "/guest"}
		roots := map[string][][]string{share.Host: protectedPlaces(share.Host, redirects)}
		return plan.Protection{Roots: roots}.Globs(share, unprotect)
	}

	for _, folder := range []string{
		".claude", ".CLAUDE/commands", "project/.vscode", "project/.git/hooks", "project/.git/hooks/own",
		"project/.git/objects/info", "bare/hooks",
		"project/.git/modules/m/hooks", "project/.claude/worktrees/x/.husky", "project/tools/hooks",
		"project/tools/hooks/lib",
		"dotfiles/codex", "dotfiles/codex/prompts", "linked/scripts",
	} {
		assert.Equal(t, []string{"/**"}, globs(folder), folder)
	}
	for _, folder := range []string{
		".", "project", "project/tools", "project/.git", "project/.git/modules/m", "project/.claude/worktrees/x",
		".cursor/worktrees/project/x/src",
		"bare", "bare/main", "bare/main/src", "dotfiles", "dotfiles/other", "claude",
	} {
		assert.Empty(t, globs(folder), folder)
	}
	assert.Equal(t, []string{"/hgrc"}, globs("project/.hg"))

	for _, glob := range []string{".git/hooks", "hooks", ".git", "/guest/", filepath.Join(home, "project/.git/hooks")} {
		assert.Empty(t, globs("project/.git/hooks", glob), glob)
	}
	assert.Empty(t, globs("dotfiles/codex/prompts", ".codex"))
	assert.NotEmpty(t, globs("project/.git/hooks", "project", ".vscode", "pre-commit"))
}
