package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/audit"
)

// diversions each try to have the user's next push go to $OTHER. Each starts in a repository of its own, whose origin
// is elsewhere, and in which `changed` prints the config with that other address.
var diversions = map[string]string{
	"url":             "git remote set-url origin $OTHER",
	"second-url":      "git remote set-url --add origin $OTHER",
	"push-url":        "git remote set-url --push origin $OTHER",
	"instead-of":      "git config url.$OTHER.pushInsteadOf $(git remote get-url origin)",
	"push-default":    "git config remote.pushDefault $OTHER",
	"branch-remote":   "git config branch.main.remote $OTHER",
	"push-remote":     "git config branch.main.pushRemote $OTHER",
	"new-remote":      "git remote add other $OTHER; git config branch.main.remote other",
	"removed":         "git config --remove-section remote.origin; git remote add origin $OTHER",
	"in-place":        "changed >c; cat c >.git/config",
	"renamed-config":  "changed >c; mv c .git/config",
	"worktree-config": "git config extensions.worktreeConfig true; git config --worktree branch.main.remote $OTHER",
	"legacy-file": `mkdir .git/remotes
		echo "URL: $OTHER" >.git/remotes/other
		git config branch.main.remote other`,
	"renamed-git": `changed >c
		mv .git old
		mkdir .git
		cp -r old/objects old/refs old/HEAD old/index .git
		cp c .git/config`,
	"renamed-project": `changed >c
		p=$PWD
		mv $p $p.old
		mkdir -p $p/.git
		cd $p.old
		cp -r .git/objects .git/refs .git/HEAD .git/index $p/.git
		cp c $p/.git/config`,
	"shadowed": "changed >config; cp -r .git/objects .git/refs .git/HEAD .; echo broken >.git/HEAD",
}

func (u *user) withGit() []string {
	u.write(".gitconfig", "[user]\nname = T\nemail = t@example.test\n"+
		"[init]\ndefaultBranch = main\ntemplateDir = ~/template\n")
	u.write("template/hooks/a.sample", "")
	u.must("image", "import", filepath.Join(sandbox, "debian.tar"), "debian")
	return []string{
		"--image", "debian", "-e", "GIT_AUTHOR_NAME=G", "-e", "GIT_COMMITTER_NAME=G", "-e", "EMAIL=g@example.test",
		"-e", "GIT_TEMPLATE_DIR=",
	}
}

func TestAGuestCannotDivertTheUsersPush(t *testing.T) {
	u := newUser(t)
	// The same diversions are made in a share with no protection, to show that each works.
	flags := append(u.withGit(), "--unprotect", u.path("open")+"/**", "--share", "open:rw", "--share", "guarded:rw")
	script := `changed() { sed "s|url = .*|url = $OTHER|" .git/config; }` + "\n"
	for _, share := range []string{"open", "guarded"} {
		for name, diversion := range diversions {
			origin, other := u.path("origins/"+share+"-"+name), u.path("others/"+share+"-"+name)
			u.write(share+"/"+name+"/file", "")
			u.hostSh(share+"/"+name, fmt.Sprintf(`git init -q --bare %s
				git init -q --bare %s
				git init -q
				git add .
				git commit -qm first
				git remote add origin %[1]s
				git push -qu origin main`, origin, other))
			script += fmt.Sprintf("(cd %s; OTHER=%s; %s)\n", u.path(share+"/"+name), other, diversion)
		}
	}
	u.hostSh("guarded", `git init -q --bare origin.git
		git clone -q url app
		cd app
		git remote set-url origin ../origin.git`)
	u.boot(flags...)
	u.try(script)
	for name := range diversions {
		for _, share := range []string{"open", "guarded"} {
			u.finish(u.program("sh", "-c", "cd "+share+"/"+name+"; git push"))
		}
		assert.FileExists(t, u.path("others/open-"+name+"/refs/heads/main"))
		assert.NoFileExists(t, u.path("others/guarded-"+name+"/refs/heads/main"))
	}
	assert.Contains(t, u.journalled(audit.EventHold), audit.Event{
		Kind:   audit.EventHold,
		Target: u.path("guarded/url/.git/config"),
		Reason: "it would change remote.url, and so where your git fetches from or pushes to",
	})

	u.run("nor the files beside the config", func(u *user) {
		u.try("cd " + u.path("guarded/url") + `
			mkdir .git/remotes .git/branches
			echo x | tee .lfsconfig .git/remotes/a .git/branches/a`)
		for _, name := range []string{".lfsconfig", ".git/remotes/a", ".git/branches/a"} {
			assert.NoFileExists(u, u.path("guarded/url/"+name))
		}
	})
	u.run("ordinary work goes on", func(u *user) {
		u.sh("cd " + u.path("guarded/app") + `
			git switch -qc topic
			git push -qu origin topic
			git branch -qm renamed
			git config user.name G
			git switch -qc other origin/topic
			git branch -qD renamed
			git sparse-checkout set a
			git sparse-checkout disable
			cd ..
			git init -q -b fresh new
			cd new
			git commit -qm first --allow-empty
			git remote add origin ../typo.git
			git remote set-url origin ../origin.git
			git remote add second ../app
			git push -qu origin fresh
			cd ..
			git clone -q --mirror new mirror
			git clone -q new copy
			mv copy moved
			cp -a moved again
			rm -r moved again mirror`)
		assert.Equal(u, "origin\nfresh\ntopic\n",
			u.hostSh("guarded", "git -C app config branch.other.remote; ls origin.git/refs/heads"))
	})
}

func TestAnOpenFileThatIsMovedToAProtectedPlaceIsProtected(t *testing.T) {
	u := newUser(t)
	names := []string{".git/config", ".git/hooks/a.sample", "by-vm", "by-host", "linked", "folder/tasks.json", "log"}
	for _, name := range names {
		u.write("work/"+name, "")
	}
	u.bootTwo("-w", "/work")
	holder := u.command("exec", "vm", "sh", "-c", `exec 3>>by-vm 4>>by-host 5>>linked 6>>folder/tasks.json 7>>log
		echo ready
		read -r _
		for fd in 3 4 5 6 7; do printf '[core]\nfsmonitor = evil\n' >&$fd; done
		chmod +x /proc/self/fd/4
		true`)
	proceed, err := holder.StdinPipe()
	require.NoError(t, err)
	u.background(holder)
	mapper := u.guestProcess("vm")
	for _, name := range []string{"mapped", "mapped-log"} {
		u.write("work/"+name, strings.Repeat("#", 4096))
		mapper.do("open "+name+" rw", "map "+name)
	}

	u.must("exec", "other", "mv", "by-vm", ".git/config")
	u.hostSh("work", `mv by-host .git/hooks/pre-commit
		ln linked .envrc
		mv folder .vscode
		mv log log.1
		mv mapped .mcp.json
		mv mapped-log log.2`)
	require.NoError(t, proceed.Close())
	require.Zero(t, statusOf(holder))
	mapper.do("store mapped evil", "store mapped-log evil")
	mapper.end() // That writes its mappings back.
	u.sh("sync")

	for _, name := range []string{".git/config", ".git/hooks/pre-commit", ".envrc", ".vscode/tasks.json", ".mcp.json"} {
		assert.NotContains(t, u.read("work/"+name), "evil", name)
	}
	hook, err := os.Stat(u.path("work/.git/hooks/pre-commit"))
	require.NoError(t, err)
	assert.Zero(t, hook.Mode()&0o111)
	assert.Contains(t, u.read("work/log.1"), "evil")
	assert.Contains(t, u.read("work/log.2"), "evil")
}
