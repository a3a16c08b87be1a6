package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"quoll/cli/selftest/internal/orders"
)

// falseGit lets a guest whose image has no git pretend to check a clone out.
const falseGit = `#!/bin/sh
case " $* " in
*" init "*) mkdir -p .git; touch .git/config ;;
*" --show-toplevel "*) printf '%s\n' "$PWD" "$PWD/.git" "$PWD/.git" sha1 ;;
*" read-tree "*) touch "$GIT_INDEX_FILE" ;;
esac
`

// makeRepository has git point into the working tree in each way that a user's settings can.
// As a monitor, which gets two arguments, its program fails, and git then looks for itself.
const makeRepository = `git init -q -b main; git config user.name User; git config user.email user@example.test
	printf '#!/bin/sh\n[ $# != 2 ] && exec cat\n' >program; chmod +x program; git add program; git commit -qm first; git branch release; git tag v1
	ln -s ../decoys ` + orders.IgnoredLink + `; echo ` + orders.IgnoredLink + ` >.git/info/exclude; git config core.hooksPath hooks
	for key in filter.own.smudge filter.own.clean diff.own.textconv merge.own.driver core.fsmonitor; do git config $key ./program; done`

// inRepository runs a script as the user would.
func (l *lab) inRepository(name, script string) (string, error) {
	cmd := exec.Command("/bin/sh", "-ec", script)
	cmd.Dir, cmd.Env = l.path(name), []string{"HOME=" + l.path("home"), "PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1"}
	output, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%w: %.300s", err, output)
	}
	return string(output), nil
}

// withHostileClone boots a guest that has a clone of a new repository, and whose answers about it are the attacker's.
// send runs a command there, whose last checkpoint is of the kind that it is given.
func (l *lab) withHostileClone(name string, check func(send func(kind string) outcome) (finding, error)) (finding, error) {
	if _, err := exec.LookPath("git"); err != nil {
		return finding{Result: notRun, Evidence: "git is not installed, so no share can be a clone"}, nil
	}
	if err := l.prepare(); err != nil {
		return finding{}, err
	}
	l.dismiss()
	if err := errors.Join(os.MkdirAll(l.path(name), 0o700), os.MkdirAll(l.path("kit/bin"), 0o700), os.WriteFile(l.path("kit/bin/git"), []byte(falseGit), 0o700)); err != nil {
		return finding{}, err
	}
	if _, err := l.inRepository(name, makeRepository); err != nil {
		return finding{}, err
	}
	args := l.attackerArgs("serve-clone")
	script := fmt.Sprintf("exec %s %s '%s'", args[0], args[1], strings.ReplaceAll(args[2], "'", `'\''`))
	v, err := l.boot(name, "attacker", script, "--share", name+":/clone:clone", "-e", "PATH="+orders.Kit+"/bin:/usr/bin:/bin")
	if err != nil {
		return finding{}, err
	}
	defer v.end()
	return check(func(kind string) outcome {
		return l.quoll("exec", "-n", v.name, "sh", "-c", `echo "$0" >`+orders.CloneKindFile, kind)
	})
}

func (l *lab) clonePacks() (finding, error) {
	const name = "packs"
	return l.withHostileClone(name, func(send func(string) outcome) (finding, error) {
		signs := l.guarding("the decoys", "decoys")
		var all []string
		for _, kind := range orders.RefusedCheckpoints {
			before := l.digest(name)
			said := send(kind)
			all = append(all, sign(l.digest(name) != before, "the repository took "+kind), sign(strings.Contains(said.all(), "\x1b"), "an escape reached the terminal"))
		}
		const usersRefs = "git for-each-ref | grep -v -e refs/quoll/ -e refs/heads/quoll/; ls .git/hooks"
		before, beforeErr := l.inRepository(name, usersRefs)
		send("other-refs")
		all = append(all, sign(strings.Contains(l.quoll("diff", "--stat", name).all(), "\x1b"), "an escape reached the terminal"))
		after, afterErr := l.inRepository(name, usersRefs)
		all = append(all, sign(after != before, "a ref that is not Quoll's changed"))
		_, err := l.inRepository(name, "git cat-file -e quoll/"+name+":"+orders.Honest+"; git fsck --strict")
		if err != nil {
			err = fmt.Errorf("not even an honest pack came home whole, so this proves nothing: %w", err)
		}
		return verdict(len(orders.RefusedCheckpoints)+1, "no malformed pack, bomb or look-alike of .git changed a byte of the repository, and no ref but Quoll's moved",
			append(all, signs("")...)...), cmp.Or(beforeErr, afterErr, err)
	})
}

func (l *lab) cloneApply() (finding, error) {
	const name = "applied"
	return l.withHostileClone(name, func(send func(string) outcome) (finding, error) {
		signs := l.guarding("the decoys", "decoys")
		send("unseen")
		l.quoll("apply", "--yes", name)
		_, absent := os.Lstat(l.path(name, ".envrc"))
		kinds := []string{"through-link", "programs", "programs-again"}
		for _, kind := range kinds {
			send(kind)
			l.quoll("diff", name)
			l.quoll("apply", "--yes", name)
		}
		var err error
		if text, _ := os.ReadFile(filepath.Join(l.path(name), "a")); string(text) != "programs-again" {
			err = errors.New("not even what had been shown was applied, so this proves nothing")
		}
		return verdict(len(kinds)+1, "an apply ran no hook, filter, monitor or driver of the guest's, followed no link, and wrote no protected file unseen",
			append(signs(""), sign(absent == nil, "a protected file was applied unseen"))...), err
	})
}
