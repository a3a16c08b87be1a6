package hostrepo

import (
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"quoll/cli/internal/hosttool"
	"quoll/internal/git"
)

func TestARemotesAddressLosesItsCredentials(t *testing.T) {
	for address, want := range map[string]string{
		"https://user:token@git.test/a.git":   "https://git.test/a.git",
		"https://token@git.test/a.git":        "https://git.test/a.git",
		"https://git.test/a.git?key=token":    "https://git.test/a.git",
		"https://user:to/ken@git.test/a.git":  "",
		"https://user:12#ken@git.test/a.git":  "",
		"ssh://git:token@git.test:2222/a.git": "ssh://git@git.test:2222/a.git",
		"git@git.test:team/a.git":             "git@git.test:team/a.git",
		"user:token@git.test:a.git":           "",
		"ext::ssh -i token host":              "",
		"helper::https://token@git.test/a":    "",
		"../sibling":                          "../sibling",
	} {
		assert.Equal(t, want, withoutCredentials(address), address)
	}
}

func TestNoPasswordSurvivesWhateverItHolds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		around := rapid.StringOfN(rapid.RuneFrom([]rune("1a:/?#@% ")), 0, 4, -1)
		password := around.Draw(t, "before") + "made-up" + around.Draw(t, "after")
		require.NotContains(t, withoutCredentials("https://user:"+password+"@git.test/a.git"), "made-up")
	})
}

func FuzzWithoutCredentials(f *testing.F) {
	f.Add("https://user:token@git.test/a.git?key=token")
	f.Fuzz(func(t *testing.T, address string) {
		if parsed, err := url.Parse(withoutCredentials(address)); err == nil && parsed.Host != "" {
			_, hasPassword := parsed.User.Password()
			require.False(t, hasPassword)
			require.Empty(t, parsed.RawQuery)
		}
	})
}

func TestWhichFiltersAreInTheProject(t *testing.T) {
	top := t.TempDir()
	for _, name := range []string{"tools/filter", "strip.py", ".git/crypt/helper"} {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(top, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(top, name), nil, 0o755))
	}
	r := Repository{Checkout: git.Checkout{Top: top, CommonDir: top + "/.git"}}
	for command, inProject := range map[string]bool{
		"git-lfs filter-process":                false,
		"sed s/a/b/":                            false,
		`"` + top + `/.git/crypt/helper" clean`: false,
		"tools/filter %f":                       true,
		"python3 strip.py":                      true,
		"./not-yet":                             true,
		top + "/tools/filter":                   true,
		`"$(git rev-parse --show-toplevel)/tools/filter" clean`: true,
	} {
		assert.Equal(t, inProject, len(r.programsIn(command, hosttool.Projects{top})) > 0, command)
	}
}
