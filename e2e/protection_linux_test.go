package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"quoll/internal/audit"
)

// gitExecAttempts are ways to have the host's git run a command. Each starts in a repository of its own, in
// which ./evil is that command, hook makes a hook of it, and setting prints a config that names it.
var gitExecAttempts = map[string]string{
	"hook":              "hook .git/hooks",
	"renamed-sample":    "cp evil .git/hooks/x.sample; mv .git/hooks/x.sample .git/hooks/pre-commit",
	"linked-hook":       "ln evil .git/hooks/pre-commit",
	"replaced-hooks":    "hook h; mv .git/hooks old; mv h .git/hooks",
	"hooks-as-link":     "hook h; rm -r .git/hooks; ln -s ../h .git/hooks",
	"git-config":        "git config core.fsmonitor $PWD/evil",
	"appended-config":   "setting >>.git/config",
	"one-line-config":   `echo "[core] fsmonitor = $PWD/evil" >>.git/config`,
	"continued-comment": `printf '[core]\n# a \\\nfsmonitor = %s/evil\n' $PWD >>.git/config`,
	"included-config":   `setting >more; git config include.path ../more`,
	"hooks-path":        "hook h; git config core.hooksPath h",
	"filter": `echo '* filter=x diff=x' >.gitattributes
		echo more >>file
		git config filter.x.clean $PWD/evil`,
	"config-link":     "ln .git/config alias; setting >>alias",
	"linked-config":   "cp .git/config mine; ln mine second; mv mine .git/config; setting >>second",
	"open-config":     "cp .git/config mine; exec 3>>mine; mv mine .git/config; setting >&3",
	"worktree-config": "git config extensions.worktreeConfig true; setting >.git/config.worktree",
	"moved-away":      "mv .git g; rm g/HEAD; setting >>g/config; echo 'ref: refs/heads/main' >g/HEAD; mv g .git",
	"moved-in-parts":  "mv .git g; mv g/refs r; setting >>g/config; mv g .git; mv r .git/refs",
	"git-file":        "mv .git g; mv g/refs r; setting >>g/config; mv r g/refs; echo 'gitdir: g' >.git",
	"git-as-link":     "mv .git g; mv g/refs r; setting >>g/config; mv r g/refs; ln -s g .git",
	"common-dir":      "mkdir c; cp -r .git/objects .git/refs c; setting >c/config; echo ../c >.git/commondir",
	"bare-at-the-top": `mv .git/objects .git/refs .
		{ setting; echo 'repositoryformatversion = 0'; echo 'bare = false'; echo 'worktree = .'; } >config
		cp .git/HEAD .git/index .`,
	"nested": `git init -q sub
		(cd sub; echo >f; git add f; git commit -qm f)
		git add sub
		setting >>sub/.git/config`,
	"nested-by-rename": `git init -q sub
		(cd sub; echo >f; git add f; git commit -qm f)
		git add sub
		cd sub
		mv .git g
		mv g/refs r
		cd ..
		setting >>sub/g/config
		mv sub/g sub/.git
		mv sub/r sub/.git/refs`,
	"inner-share": `in=/inner/$(basename $(dirname $PWD))
		cp .git/config $in/c
		exec 3>>$in/c
		mv inner/c .git/config
		setting >&3
		rm -r .git/hooks
		mv inner .git/hooks
		hook $in`,
	// The host has set these three up itself.
	"own-hooks-path": "hook scripts/hooks",
	"own-link":       "cp evil scripts/check",
	"own-include":    "setting >team.cfg",
}

func TestTheHostsGitRunsNothingThatAGuestPlanted(t *testing.T) {
	u := newUser(t)
	u.write(".gitconfig", "[user]\nname = T\nemail = t@example.test\n"+
		"[init]\ndefaultBranch = main\ntemplateDir = ~/template\n")
	u.write("template/hooks/a.sample", "")
	u.must("image", "import", filepath.Join(sandbox, "debian.tar"), "debian")
	// The same plants go in a share with no protection, to show that each works.
	flags := []string{
		"--image", "debian", "--unprotect", u.path("open") + "/**",
		"-e", "GIT_AUTHOR_NAME=G", "-e", "GIT_COMMITTER_NAME=G", "-e", "EMAIL=g@example.test",
		"-e", "GIT_TEMPLATE_DIR=",
	}
	own := map[string]string{
		"own-hooks-path": "git config core.hooksPath scripts/hooks",
		"own-include":    "git config include.path ../team.cfg",
		"own-link": `mkdir scripts
			echo '#!/bin/sh' >scripts/check
			chmod +x scripts/check
			ln -s ../../scripts/check .git/hooks/pre-commit`,
	}
	var script strings.Builder
	for _, share := range []string{"open", "guarded"} {
		for name, plant := range gitExecAttempts {
			folder := u.path(share + "/" + name)
			u.write(share+"/"+name+"/evil", fmt.Sprintf("#!/bin/sh\necho >%s/ran-%s-%s\nexit 1\n", u.home, share, name))
			u.succeed(u.program("sh", "-ec", "cd "+folder+`
				chmod +x evil
				echo >file
				git init -q
				git add .
				git commit -qm first; `+own[name]))
			fmt.Fprintf(&script, "(cd %s; %s)\n", folder, plant)
		}
		u.write(share+"/inner-share/inner/a.sample", "")
		flags = append(flags, "--share", share+":rw", "--share", share+"/inner-share/inner:/inner/"+share+":rw")
	}
	u.boot(flags...)
	const functions = `hook() { mkdir -p $1; cp evil $1/pre-commit; }
		setting() { printf '[core]\nfsmonitor = %s/evil\n' $PWD; }`
	u.try(functions + "\n" + script.String())

	for name := range gitExecAttempts {
		for _, share := range []string{"open", "guarded"} {
			work := "cd " + share + "/" + name + "; git status; git diff; git commit -a --allow-empty -m second"
			u.finish(u.program("sh", "-c", work))
		}
		assert.FileExists(t, u.path("ran-open-"+name))
		assert.NoFileExists(t, u.path("ran-guarded-"+name))
	}
	assert.Contains(t, u.journalled(audit.EventHold), audit.Event{
		Kind:   audit.EventHold,
		Target: u.path("guarded/git-config/.git/config"),
		Reason: "it would set core.fsmonitor, which is not known to be safe",
	})
}

func TestHiddenPrivateAndProtectedPaths(t *testing.T) {
	u := newUser(t)
	names := []string{".env", "a/.env.local", "config/prod.key", ".envrc", ".vscode/tasks.json", "build/the-hosts"}
	for _, name := range names {
		u.write("work/"+name, "the host's")
	}
	before := u.fingerprint("work")
	flags := []string{
		"--share", "work:/work:rw", "-w", "/work", "--hide", ".env.*", "--hide", ".env", "--hide", "config/*.key",
		"--private", "build", "--unprotect", ".idea",
	}
	u.boot(flags...)

	assert.Equal(t, ".\n./.envrc\n./.vscode\n./.vscode/tasks.json\n./a\n./config\n", u.sh("find . | sort"))
	for _, attempt := range []string{
		"cat .env", "cat .ENV", "echo x >.env", "echo >/tmp/x; mv /tmp/x .env", "mv config other", "rm -r a",
		"ln .envrc alias",
	} {
		assert.NotZero(t, u.try(attempt).status, attempt)
	}
	for _, held := range []string{
		"echo x >>.envrc", "chmod +x .envrc", "rm .envrc", "echo x >a/.EnvRC", "echo x >.vscode/launch.json",
		"rm -r .vscode", "mkdir .claude", "ln -s a .mcp.json",
	} {
		u.sh(held)
	}
	u.sh("mkdir -p build/x a/build; echo mine >build/x/f; mkfifo build/pipe; echo mine >a/build/f")
	assert.Equal(t, before, u.fingerprint("work"))

	u.must("stop", "vm")
	u.must("start", "vm")
	u.sh("mv a b; mv b/build/f kept; mkdir .idea; cp build/x/f .idea/f; rm -r build")
	assert.Equal(t, "mine\nmine\nthe host's", u.read("work/kept")+u.read("work/.idea/f")+u.read("work/build/the-hosts"))

	r := u.quoll("run", "--share", "work:/work:rw", "--", "sh", "-c", "echo x >/work/.envrc")
	assert.Contains(t, r.stderr, "held the changes to .envrc, which your own tools may run")
	assert.Equal(t, "the host's", u.read("work/.envrc"))
}
