package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func (u *user) updateAndRestart(flags ...string) {
	u.Helper()
	r := u.quoll(append([]string{"update", "vm"}, flags...)...)
	require.Zero(u, r.status, r.stderr)
	assert.Contains(u, r.stderr, "a restart is needed for")
	u.must("stop", "vm")
	u.must("start", "vm")
}

func TestUpdateTakesBackGlobsAndVariables(t *testing.T) {
	u := newUser(t)
	u.write("work/.env", "hidden\n")
	u.write("work/cache/file", "the host's\n")
	u.write("work/.vscode/tasks.json", "mine\n")
	u.boot("--share", "work:/work:rw", "-w", "/work",
		"--hide", ".env", "--private", "cache", "--private", "other", "--unprotect", ".vscode",
		"-e", "GONE=made-up", "-e", "KEPT=1")
	u.sh("test ! -e .env; mkdir -p cache; echo private >cache/file; echo first >.vscode/tasks.json; test $GONE")
	u.sh("mkdir a; echo nested >a/cache; echo still >a/other")

	u.refused("--unhide names nothing that the VM has; it has .env", "update", "vm", "--unhide", "other")
	u.refused("--unenv names nothing that the VM has; it has GONE, KEPT\n", "update", "vm", "--unenv", "OTHER")
	u.updateAndRestart("--unhide", ".env", "--unprivate", "cache", "--reprotect", ".vscode", "--unenv", "GONE")
	assert.Equal(t, "hidden\nthe host's\n1\n", u.sh("cat .env cache/file; echo $GONE$KEPT"))
	u.sh("echo second >.vscode/tasks.json")
	assert.Equal(t, "first\n", u.read("work/.vscode/tasks.json"))

	u.sh("echo shared >cache/new")
	assert.Equal(t, "shared\n", u.read("work/cache/new"))
	assert.Equal(t, "private\nnested\nstill\n",
		u.sh("cat /var/lib/quoll/private/set-aside-*/work/cache/file /var/lib/quoll/private/*/work/a/cache a/other"),
		"no private file is lost")
	assert.NoFileExists(t, u.path("work/a/other"))
}

func TestUnhideBringsFilesIntoAClone(t *testing.T) {
	u := newGitUser(t)
	u.hostSh("app", "git init -q; echo old >notes.tracked; git add .; git commit -qm one; "+
		"echo edited >notes.tracked; echo new >notes.untracked")
	u.bootClone("--hide", "notes.*")
	u.sh("test ! -e notes.tracked; test ! -e notes.untracked; echo work >file")

	u.updateAndRestart("--unhide", "notes.*")
	assert.Equal(t, "edited\nnew\nwork\n", u.sh("cat notes.tracked notes.untracked file"))
	u.must("apply", "--yes", "vm")
	assert.Equal(t, " M notes.tracked\n?? file\n?? notes.untracked\n", u.hostSh("app", "git status --short"))
	assert.Equal(t, "edited\n", u.read("app/notes.tracked"))
}
