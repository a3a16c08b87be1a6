package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	modelSeed = flag.Uint64("clone-seed", 1,
		"chooses what both sides do in TestRandomWorkOnBothSidesMergesAsGitWould")
	modelRounds = flag.Int("clone-rounds", 10, "how often that test applies")
)

// randomWork returns a script that does the same in any shell.
// Each side prefers its own half of each file, so that most rounds merge.
func randomWork(rng *rand.Rand, side string, round int) string {
	script := `pick() {
			find . -name .git -prune -o -type f -name "$1" -print | LC_ALL=C sort | {
				set -- "$2" $(cat)
				n=$1
				shift
				[ $# = 0 ] || { shift $((n % $#)); echo "$1"; }
			}
		}` + "\n"
	for i := range 3 + rng.IntN(5) {
		label, n, line := fmt.Sprint(side, "-", round, "-", i), rng.IntN(1000), 1+rng.IntN(25)
		if side == "user" != (rng.IntN(12) == 0) {
			line += 30
		}
		script += []string{
			fmt.Sprintf(`sed -i '%ds/.*/%s/' "$(pick '*.txt' %d)"`, line, label, n),
			fmt.Sprintf(`sed -i '%ds/.*/%s/' "$(pick '*.txt' %d)"`, line, label, n),
			fmt.Sprintf(`mkdir -p d%d; seq -f '%s %%g' 60 >d%[1]d/%[2]s.txt`, n%3, label),
			fmt.Sprintf(`mv "$(pick '*.txt' %d)" %s.txt`, n, label),
			fmt.Sprintf(`rm -f "$(pick '%s*' %d)"`, side, n),
			fmt.Sprintf(`chmod %cx "$(pick '*.txt' %d)"`, "+-"[n%2], n),
			fmt.Sprintf(`printf '\0\377%s' >%s-%d.bin`, label, side, n%2),
			fmt.Sprintf(`ln -sfn %s %s.link`, label, side),
			fmt.Sprintf(`git add "$(pick '*.txt' %d)"`, n),
			fmt.Sprintf(`git add -A; git commit -qm %s --allow-empty`, label),
			fmt.Sprintf(`git commit -qam %s --allow-empty`, label),
		}[rng.IntN(11)] + "\n"
	}
	return script
}

// trees are those of a repository's HEAD and its working tree, in the repository "oracle".
type trees struct{ head, work string }

func (u *user) treesOf(dir string) trees {
	found := strings.Fields(u.hostSh("oracle", `git fetch -q ../`+dir+` HEAD; git rev-parse FETCH_HEAD^{tree}
		export GIT_INDEX_FILE=$PWD/../index; rm -f ../index; git --work-tree=../`+dir+` add -A; git write-tree`))
	return trees{found[0], found[1]}
}

func (u *user) guestsTrees() trees {
	u.hostSh(".", "rm -rf guest; mkdir guest; "+quollPath()+" exec -n vm tar -c . | tar -xC guest")
	return u.treesOf("guest")
}

// plainMerge returns what `git merge` makes of three trees, or "" if they conflict.
func (u *user) plainMerge(base, ours, theirs string) string {
	const script = `base=$(git commit-tree -m base %s)
		git reset -q --hard "$(git commit-tree -m ours -p $base %s)"
		git clean -qfdx
		if git merge -q --no-edit "$(git commit-tree -m theirs -p $base %s)" >/dev/null 2>&1; then
			git rev-parse HEAD^{tree}
		fi`
	return strings.TrimSpace(u.hostSh("oracle", fmt.Sprintf(script, base, ours, theirs)))
}

func TestRandomWorkOnBothSidesMergesAsGitWould(t *testing.T) {
	u := newGitUser(t)
	u.hostSh("oracle", "git init -q")
	u.hostSh("app", `git init -q
		ssh-keygen -q -t ed25519 -N '' -f ../key
		echo "user@example.test $(cat ../key.pub)" >../signers
		git config gpg.format ssh
		git config user.signingKey "$HOME/key"
		git config gpg.ssh.allowedSignersFile "$HOME/signers"
		git config commit.gpgSign true
		for n in $(seq 12); do seq -f "file $n line %g" 60 >$n.txt; done
		git add .
		git commit -qm first
		echo unstaged >>1.txt
		echo staged >>2.txt
		git add 2.txt
		seq 60 >untracked.txt`)
	u.bootClone()
	rng, base := rand.New(rand.NewPCG(*modelSeed, 0)), u.treesOf("app")
	applied := 0
	for round := range *modelRounds {
		u.sh(randomWork(rng, "agent", round))
		u.hostSh("app", randomWork(rng, "user", round))
		host, guest := u.treesOf("app"), u.guestsTrees()
		if rng.IntN(3) == 0 {
			expected := u.plainMerge(base.work, guest.work, host.work)
			if r := u.quoll("sync", "vm"); r.status == 0 {
				base, guest = host, u.guestsTrees()
				require.Equal(t, expected, guest.work, "the sync of round %d", round)
			} else {
				require.Equal(t, 1, r.status, r.stderr)
				require.Equal(t, guest, u.guestsTrees(), "the sync of round %d", round)
			}
		}
		expected := trees{
			head: u.plainMerge(base.head, host.head, guest.head),
			work: u.plainMerge(base.work, host.work, guest.work),
		}
		subjects := u.hostSh(".", "git -C app log --no-merges --format=%s; git -C guest log --no-merges --format=%s")
		before := u.repositoryState("app")

		r := u.quoll("apply", "--yes", "vm")
		t.Logf("round %d: status %d; plain git merges the commits: %t, and the files: %t",
			round, r.status, expected.head != "", expected.work != "")
		if r.status != 0 {
			require.Equal(t, 1, r.status, r.stderr)
			require.Equal(t, before, u.repositoryState("app"), "round %d", round)
			require.True(t, expected.head == "" || expected.work == "", "git merges round %d:\n%s", round, r.stderr)
			u.must("discard", "vm")
			u.must("sync", "vm")
			base = host
			require.Equal(t, host, u.guestsTrees(), "round %d", round)
			continue
		}
		applied++
		base, host = guest, u.treesOf("app")
		require.Equal(t, expected.work, host.work, "round %d", round)
		if expected.head != "" { // Otherwise one side has only committed what went in uncommitted.
			require.Equal(t, expected.head, host.head, "round %d", round)
		}
		once := slices.Compact(slices.Sorted(strings.FieldsSeq(subjects)))
		logged := slices.Sorted(strings.FieldsSeq(u.hostSh("app", "git log --no-merges --format=%s")))
		require.Equal(t, once, logged, "round %d", round)
		require.Equal(t, "G\n", u.hostSh("app", "git log --format=%G? | sort -u"), "round %d", round)
		require.Empty(t, u.must("diff", "vm"))
		u.hostSh(".", quollPath()+" apply --yes vm")
		u.requireCleanFsck("app")
	}
	assert.Greater(t, applied, *modelRounds/3)
}
