package protect

import (
	"flag"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var routesSeed = flag.Uint64("routes-seed", 1, "the seed of the random edits to a config")

const routed = `[core]
	repositoryformatversion = 0
[extensions]
	worktreeConfig = true
[remote "origin"]
	url = https://example.com/a.git
	fetch = +refs/heads/*:refs/remotes/origin/*
[remote "public"]
	url = https://example.com/b.git
	pushurl = https://example.com/c.git
[branch "main"]
	remote = origin
	merge = refs/heads/main
[branch "site"]
	remote = public
`

var keepRoutes = []string{
	"[branch \"topic\"]\nremote = origin\nmerge = refs/heads/topic\n",
	"[branch \"local\"]\nremote = .\n",
	"[user]\nname = a\n",
	"[remote \"origin\"]\nfetch = +refs/pull/*:refs/remotes/pull/*\n",
	"[push]\nautoSetupRemote = true\n",
}

var changeRoutes = []string{
	"[remote \"origin\"]\nurl = /other\n",
	"[REMOTE \"origin\"]\nPushURL = /other\n",
	"[remote \"origin\"]\npush = +refs/*:refs/*\n",
	"[remote \"origin\"]\nmirror\n",
	"[remote \"origin\"]\ngh-resolved = a/b\n",
	"[remote \"origin\"]\nproxy = a\n",
	"[remote \"other\"]\nurl = /other\n",
	"[remote \"other\"]\nfetch = a:b\n",
	"[remote]\npushDefault = public\n",
	"[remote.origin]\nurl = /other\n",
	"[remote \"origin\"] url = /other\n",
	"[push]\ndefault = matching\n",
	"[branch \"main\"]\nremote = public\n",
	"[branch \"main\"]\nremote = /other\n",
	"[branch \"main\"]\nremote = origin/x\n",
	"[branch \"main\"]\npushRemote = public\n",
	"[branch \"site\"]\nremote = origin\n",
	"[branch \"topic\"]\nremote = Origin\n",
	"[extensions]\nworktreeConfig = false\n",
	"[url \"/other\"]\ninsteadOf = https://example.com/a.git\n",
	"[url \"/other\"]\npushInsteadOf = https\n",
	"[http]\nproxy = a\n",
	"[lfs]\nurl = a\n",
	"[submodule \"a\"]\nurl = /other\n",
}

func TestRoutesStayAsTheyAre(t *testing.T) {
	for _, added := range keepRoutes {
		assert.Empty(t, checkKeptRoutes(routed, routed+added), added)
		assert.Empty(t, checkKeptRoutes(routed+added, routed), added)
	}
	for _, added := range changeRoutes {
		assert.NotEmpty(t, checkKeptRoutes(routed, routed+added), added)
		assert.NotEmpty(t, checkKeptRoutes(routed+added, routed), added)
	}
	reason := checkKeptRoutes(routed, strings.Replace(routed, "example.com/a", "token@example.com/a", 1))
	assert.Equal(t, "it would change remote.url, and so where your git fetches from or pushes to", reason)
	assert.NotEmpty(t, checkWorktreeConfig("", "[branch \"site\"]\nremote = origin\n"))
	assert.Empty(t, checkWorktreeConfig("", "[core]\nsparseCheckout = true\n"))
}

func TestASoleRemoteIsTheDefault(t *testing.T) {
	const sole = "[remote \"hub\"]\nurl = /a\n"
	assert.Empty(t, checkKeptRoutes(sole, sole+"[branch \"a\"]\nremote = hub\n"))
	assert.NotEmpty(t, checkKeptRoutes(sole, sole+"[branch \"a\"]\nremote = origin\n"))
}

func TestWhatMayDefineARemoteIsARoute(t *testing.T) {
	assert.False(t, hasRoutes(hosts+"[branch \"a\"]\nremote = origin\n"))
	for _, text := range []string{
		"[include]\npath = a\n",
		"[includeIf \"a\"]\npath = a\n",
		"[remote.a]\nurl = a\n",
		"[user]\n[remote \"a\"] url = a\n",
		"[branch \"a\"]\nremote = /a\n",
	} {
		assert.True(t, hasRoutes(text), text)
	}
}

// routesByGit returns what git itself reads in a config about remotes, or false if it cannot read it.
func routesByGit(t *testing.T, config string) ([]string, bool) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "config")
	require.NoError(t, os.WriteFile(file, []byte(config), 0o600))
	git := exec.CommandContext(t.Context(), "git", "config", "--file", file, "--null", "--list")
	git.Dir, git.Env = "/", []string{"GIT_CONFIG_NOSYSTEM=1"}
	listed, err := git.Output()
	require.NotErrorIs(t, err, exec.ErrNotFound)
	var found []string
	for setting := range strings.SplitSeq(string(listed), "\x00") {
		key, value, _ := strings.Cut(setting, "\n")
		section, _, _ := strings.Cut(key, ".")
		tracks := section == "branch" && strings.HasSuffix(key, "remote")
		switch {
		case key == "remote.origin.fetch" || key == "remote.public.fetch":
		case tracks && key != "branch.site.remote" && (value == "origin" || value == "."):
		case tracks || key == "push.default" || slices.Contains([]string{"remote", "url", "http", "include"}, section):
			found = append(found, setting)
		}
	}
	return found, err == nil
}

// requireSameRoutes reports whether the config passes.
func requireSameRoutes(t *testing.T, want []string, config string) bool {
	t.Helper()
	if checkKeptRoutes(routed, config) != "" {
		return false
	}
	if got, readable := routesByGit(t, config); readable {
		require.Equal(t, want, got, config)
	}
	return true
}

func TestGitReadsTheSameRoutesAfterAnyEditThatPasses(t *testing.T) {
	random := rand.New(rand.NewPCG(*routesSeed, 0))
	want, _ := routesByGit(t, routed)
	spare := slices.Collect(strings.Lines(routed + strings.Join(slices.Concat(keepRoutes, changeRoutes), "")))
	passed := 0
	for range 1500 {
		lines := slices.Collect(strings.Lines(routed))
		for range 1 + random.IntN(3) {
			i, j := random.IntN(len(lines)), random.IntN(len(lines))
			switch random.IntN(4) {
			case 0:
				lines = slices.Delete(lines, i, i+1)
			case 1:
				lines[i], lines[j] = lines[j], lines[i]
			case 2:
				lines = slices.Insert(lines, i, spare[random.IntN(len(spare))])
			default:
				cut := random.IntN(len(lines[i]))
				lines[i] = lines[i][:cut] + string(" \t\r\n\\\"#;[]=.A"[random.IntN(13)]) + lines[i][cut:]
			}
		}
		if requireSameRoutes(t, want, strings.Join(lines, "")) {
			passed++
		}
	}
	assert.Greater(t, passed, 100)
}

func FuzzRoutes(f *testing.F) {
	for _, added := range slices.Concat(keepRoutes, changeRoutes) {
		f.Add(routed + added)
	}
	f.Fuzz(func(t *testing.T, config string) {
		if checkKeptRoutes(routed, config) == "" {
			want, _ := routesByGit(t, routed)
			requireSameRoutes(t, want, config)
		}
	})
}
