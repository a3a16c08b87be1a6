package survey

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/git"
)

func skipNothing([]string) bool { return false }

var gitEnv = []string{
	"GIT_CONFIG_NOSYSTEM=1",
	"GIT_AUTHOR_NAME=T", "GIT_AUTHOR_EMAIL=t@example.test",
	"GIT_COMMITTER_NAME=T", "GIT_COMMITTER_EMAIL=t@example.test",
}

func localReader(t *testing.T) GitReader {
	return GitReader{Scratch: t.TempDir(), Open: func(repository, objects string) (git.Git, error) {
		local := git.Local(t.Context(), "git", repository, gitEnv, "--git-dir=.")
		return local.With("GIT_ALTERNATE_OBJECT_DIRECTORIES=" + objects), nil
	}}
}

func script(t *testing.T, dir, text string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", text)
	cmd.Dir, cmd.Env = dir, append([]string{"PATH=" + os.Getenv("PATH")}, gitEnv...)
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
}

func TestOrdinaryWorkInARepositoryIsNotNoise(t *testing.T) {
	dir := t.TempDir()
	script(t, dir, "git init -qb main; echo one >file; git add .; git commit -qm one")
	before := Take(dir, skipNothing)
	script(t, dir, "echo second >file; git status -s; git commit -qam two; git pack-refs --all")
	changes := Take(dir, skipNothing).Since(before, localReader(t))
	assert.Equal(t, []string{"modified file"}, changes.Files)
	require.Len(t, changes.History, 1)
	assert.Regexp(t, "^moved    branch main, .*: 1 new commit$", changes.History[0])
}

func TestWhatIsNoRefInAGitDirectoryIsListedAsAFile(t *testing.T) {
	dir := t.TempDir()
	script(t, dir, "git init -qb main inner; cd inner; git commit -qm one --allow-empty")
	before := Take(dir, skipNothing)
	script(t, dir, "cd inner; git tag v1; : >.git/logs/HEAD; git rev-parse HEAD >.git/shallow; "+
		"mkfifo .git/refs/heads/pipe; echo junk >.git/refs/heads/junk")
	changes := Take(dir, skipNothing).Since(before, localReader(t))
	assert.Equal(t, []string{
		"modified inner/.git/logs/HEAD",
		"added    inner/.git/refs/heads/junk",
		"added    inner/.git/refs/heads/pipe",
		"added    inner/.git/shallow",
	}, changes.Files)
	require.Len(t, changes.History, 1)
	assert.Regexp(t, "^added    tag v1, .*, in inner$", changes.History[0])
}

func TestExactlyTheBranchesThatDifferAreNamed(t *testing.T) {
	for seed := range uint64(8) {
		dice, dir := rand.New(rand.NewPCG(seed, 0)), t.TempDir()
		script(t, dir, "git init -qb main; for i in 0 1 2; do git commit -qm $i --allow-empty; done")
		const absent = 3
		shuffle := func() (places [6]int) {
			var text strings.Builder
			for i := range places {
				places[i] = dice.IntN(absent + 1)
				if places[i] == absent {
					fmt.Fprintf(&text, "git update-ref -d refs/heads/b%d\n", i)
				} else {
					fmt.Fprintf(&text, "git branch -f b%d main~%d\n", i, places[i])
				}
				if dice.IntN(4) == 0 {
					text.WriteString("git pack-refs --all\n")
				}
			}
			script(t, dir, text.String())
			return places
		}
		old := shuffle()
		before := Take(dir, skipNothing)
		var want, got []string
		for i, place := range shuffle() {
			verb := "moved"
			switch {
			case place == old[i]:
				continue
			case place == absent:
				verb = deleted
			case old[i] == absent:
				verb = added
			case place > old[i]:
				verb = "rewrote"
			}
			want = append(want, line(verb, fmt.Sprint("branch b", i)))
		}
		for _, text := range Take(dir, skipNothing).Since(before, localReader(t)).History {
			start, _, _ := strings.Cut(text, ",")
			got = append(got, start)
		}
		assert.Equal(t, want, got, "seed %d", seed)
	}
}

// FuzzRefFiles has a guest write anything to a ref. A new one is never passed over, and no line can drive a terminal.
func FuzzRefFiles(f *testing.F) {
	f.Add("HEAD", []byte("ref: refs/heads/\x1b[2J\n"))
	f.Add("packed-refs", []byte("garbage\n"))
	f.Add("refs/heads/new", []byte(strings.Repeat("1", 40)+"\n"))
	f.Fuzz(func(t *testing.T, name string, data []byte) {
		if !refFile.MatchString(name) || !filepath.IsLocal(name) {
			return
		}
		dir := t.TempDir()
		script(t, dir, "git init -qb main; git commit -qm one --allow-empty")
		before := Take(dir, skipNothing)
		if os.WriteFile(filepath.Join(dir, ".git", name), data, 0o600) != nil {
			return
		}
		changes := Take(dir, skipNothing).Since(before, localReader(t))
		lines := slices.Concat(changes.History, changes.Files)
		assert.NotRegexp(t, "[\x00-\x1f\x7f]", strings.Join(lines, ""))
		if name == "refs/heads/new" {
			assert.NotEmpty(t, lines)
		}
	})
}
