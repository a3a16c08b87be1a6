package protect

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const hosts = "[core]\n\tbare = false\n[alias]\n\tlong = !echo \\\n\t\ton\n[credential]\n\thelper = store\n"

var harmless = []string{
	"[remote \"origin\"]\n\turl = https://example.com/a.git\n\tfetch = +refs/heads/*:refs/remotes/origin/*\n",
	"[Branch \"a/b\"]\r\n\tRemote = origin\r\n\tmerge = refs/heads/a/b\r\n",
	"[remote \"a\"]\nurl = git@example.com:a/b\nurl = ssh://[2001:db8::1]/a",
	"# note\n[user]\n\tname = \"A \\\"B\\\" C\" ; note\n",
	"[remote \"a\"]\nurl = /a folder/b",
}

var harmful = []string{
	"[core]\nfsmonitor = x",
	"[CORE]\nFSMonitor=x",
	"[core] fsmonitor = x",
	"[core]\nbare = false\rfsmonitor = x",
	"[core]\n# \\\nfsmonitor = x",
	"[user]\nname = a\\\\\n[core]\nfsmonitor = x",
	"[user]\nname = \\\n[user]\n",
	"[core]\nworktree = /",
	"[include]\npath = x",
	"[includeIf \"a\"]\npath = x",
	"[remote \"a\"]\nurl = ext::x",
	"[remote \"a\"]\nurl = ext:\":x\"",
	"[remote \"a\"]\nurl = -oProxyCommand=x",
	"[remote \"a\"]\nuploadpack = x",
	"[remote \"a\"]\npromisor = true",
	"[remote \"a\"]\npushurl = /a",
	"[branch \"a\"]\npushRemote = a",
	"[remote]\npushDefault = a",
	"[branch \"a\"]\nremote = ext::x",
	"[remote.a]\nurl = x",
	"[user \"a\\\"]\nname = x",
	"[alias]\nname = !x",
	"helper = !x",
	"[core]\nbare = x\x00\nhookspath = x",
	"[user]\n\vname = x",
}

func TestConfigs(t *testing.T) {
	for _, added := range harmless {
		assert.Empty(t, checkConfig("", added), added)
		assert.Empty(t, checkConfig(hosts, hosts+added), added)
		assert.Empty(t, checkConfig(hosts+added, hosts), added)
	}
	for _, added := range harmful {
		assert.NotEmpty(t, checkConfig("", added), added)
		assert.NotEmpty(t, checkConfig(hosts, hosts+added), added)
	}
	for _, edit := range [][2]string{
		{"store", "!x"},
		{"\t\ton\n", "\t\ton\\\n"},
		{"[credential]", "[alias]"},
		{"\thelper = store\n", ""},
		{"\\\n", "\\\n[user]\nname = x\n"},
	} {
		assert.NotEmpty(t, checkConfig(hosts, strings.Replace(hosts, edit[0], edit[1], 1)), edit)
	}
	assert.NotEmpty(t, checkConfig("[user]\n[alias] a = b\n", "[user]\n[alias] a = b\nname = !x\n"))
	assert.NotContains(t, checkConfig("", "[http]\nextraHeader = token"), "token")
}

func TestARebaseMayRunNoCommand(t *testing.T) {
	assert.Empty(t, checkRebaseList("", "pick 0123 exec x\n# x, exec <command>\n"))
	assert.NotEmpty(t, checkRebaseList("", "pick 0123 a\n\t x evil\n"))
	assert.Empty(t, checkMergeOptions("", "ort\n"))
	assert.NotEmpty(t, checkMergeOptions("", "a/evil\n"))
}

// FuzzConfig holds that git finds only safe keys in whatever passes.
func FuzzConfig(f *testing.F) {
	for _, text := range slices.Concat(harmless, harmful) {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if checkConfig("", text) != "" {
			return
		}
		file := filepath.Join(t.TempDir(), "config")
		require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
		git := exec.CommandContext(t.Context(), "git", "config", "--file", file, "--null", "--name-only", "--list")
		git.Dir, git.Env = "/", []string{"GIT_CONFIG_NOSYSTEM=1"}
		keys, err := git.Output()
		require.NotErrorIs(t, err, exec.ErrNotFound)
		subsection := regexp.MustCompile(`(?s)\..*`)
		for key := range strings.FieldsFuncSeq(string(keys), func(r rune) bool { return r == 0 }) {
			last := strings.LastIndex(key, ".")
			require.Positive(t, last, key)
			section := subsection.ReplaceAllString(key[:last], ".*")
			assert.Contains(t, strings.Fields(safeKeys[section]), key[last+1:], key)
		}
	})
}
