package registries

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/cli/internal/config"
	"quoll/internal/policy/grant"
)

const token = "made-up-token"

// hostWith has these files in its user's home, and no variable but HOME.
func hostWith(t *testing.T, files map[string]string) Host {
	root := t.TempDir()
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		t.Setenv(name, "")
	}
	t.Setenv("HOME", root)
	t.Setenv("GOENV", filepath.Join(root, "go.env"))
	for name, text := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(root, name), []byte(text), 0o600))
	}
	return Host{Root: root}
}

func TestTheGuestGetsEachMirrorWithAPlaceholderForItsToken(t *testing.T) {
	const netrc = "machine m.test login me password " + token + "\ndefault login any password other-token\n"
	type files = map[string]string
	for name, c := range map[string]struct {
		files files
		want  GuestConfig
	}{
		"npm with a bearer": {
			files{".npmrc": "\uFEFFregistry=https://m.test/npm/\r\n//m.test/:_authToken=" + token + "\r\n"},
			GuestConfig{NPMRC: "registry=\"https://m.test/npm/\"\n\"//m.test/npm/:_authToken\"=P\naudit=false\n"},
		},
		"npm with a password for a scope": {
			files{".npmrc": "@team:registry=https://me:" + token + "@m.test"},
			GuestConfig{NPMRC: "@team:registry=\"https://m.test\"\n\"//m.test/:_auth\"=\"bWU6UA==\"\n"},
		},
		"pip with .netrc": {
			files{
				".pip/pip.conf": "[global]\nindex-url = https://m.test/simple\n" +
					"extra-index-url = http://localhost:8080\n",
				".netrc": netrc,
			},
			GuestConfig{Env: []string{
				"PIP_INDEX_URL=https://me:P@m.test/simple",
				"PIP_EXTRA_INDEX_URL=http://host.quoll.internal:8080",
				"PIP_TRUSTED_HOST=host.quoll.internal:8080",
			}},
		},
		"go with .netrc": {
			files{
				"go.env": "GOPROXY=https://m.test|other.test,direct\nGOPRIVATE=team.test\nGOSUMDB=off",
				".netrc": netrc,
			},
			GuestConfig{Env: []string{
				"GONOSUMDB=team.test",
				"GOPROXY=https://me:P@m.test|https://other.test,direct",
				"GOSUMDB=off",
			}},
		},
		"cargo with a registry": {
			files{
				".cargo/config.toml":      "[registries.m]\nindex = 'sparse+https://m.test/'",
				".cargo/credentials.toml": "[registries.m]\ntoken = 'Bearer " + token + "'",
			},
			GuestConfig{Cargo: "[registries.m]\nindex = \"sparse+https://m.test/\"\n" +
				"credential-provider = \"cargo:token\"\ntoken = \"Bearer P\"\n"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			host := hostWith(t, c.files)
			settings, err := host.Settings(strings.Fields(name)[0])
			require.NoError(t, err)
			assert.Empty(t, settings.Warnings)
			assert.NotContains(t, fmt.Sprint(settings.Mirrors), token)

			placeholders := map[string]string{}
			for _, mirror := range settings.Mirrors {
				if mirror.Auth != "" {
					placeholders[mirror.SecretName()] = "P"
					found, err := host.Token(mirror)
					require.NoError(t, err)
					assert.Equal(t, token, found)
				}
			}
			assert.Len(t, placeholders, 1)
			assert.Equal(t, c.want, Configure(settings.Mirrors, placeholders))
		})
	}
}

func TestAMirrorWhoseTokenCannotBeUsedIsKeptWithAWarning(t *testing.T) {
	for want, files := range map[string]map[string]string{
		"only over HTTPS": {".pip/pip.conf": "[global]\nindex-url = http://me:" + token + "@m.test"},
		"is malformed":    {".pip/pip.conf": "[global]\nindex-url = https://m.test", ".netrc": token},
	} {
		settings, err := hostWith(t, files).Settings("pip")
		require.NoError(t, err)
		require.Len(t, settings.Mirrors, 1)
		assert.Empty(t, settings.Mirrors[0].Auth)
		assert.Contains(t, fmt.Sprint(settings.Warnings), want)
		assert.NotContains(t, fmt.Sprint(settings.Warnings, settings.Mirrors), token)
	}
}

func TestABucketGoesWithItsProxy(t *testing.T) {
	git := config.Rule{Name: config.GitRulePrefix + "git.test/a/b"}
	rules := []config.Rule{GoStorageRule("go.test:443"), git}
	assert.Equal(t, rules, DropUnusedStorage(rules, []string{"other.test:443", "go.test:443"}))
	assert.Equal(t, []config.Rule{git}, DropUnusedStorage(rules, []string{"other.test:443"}))
}

func TestAnAnswerGivesItsHostsWhateverLiesBetweenThem(t *testing.T) {
	noise := []string{
		"", "npm warn old", "packages", "packages file:/srv", "checksums https://sums.test",
		"packages https://*.test", "\x1b[2J\x00",
	}
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var lines, want []string
		for range random.IntN(maxOrigins + 1) {
			host := fmt.Sprint("m", random.IntN(20), ".test")
			lines = append(lines, noise[random.IntN(len(noise))], "packages https://me:secret@"+host+"/any/path\r")
			want = config.Union(want, host+":443")
		}
		origins, err := ParseAnswer(strings.Join(lines, "\n"), []Kind{Packages})
		require.NoError(t, err)
		assert.Equal(t, want, origins, "seed %d", seed)
	}
}

func TestAnAnswerWithTooManyHostsIsRefused(t *testing.T) {
	var answer strings.Builder
	for i := range maxOrigins + 1 {
		fmt.Fprintf(&answer, "packages https://m%d.test\n", i)
	}
	_, err := ParseAnswer(answer.String(), []Kind{Packages})
	assert.ErrorContains(t, err, "over 16 hosts")
}

func FuzzImageAnswer(f *testing.F) {
	f.Add("packages https://a.example.com/x\nchecksums http://b.example.com:80\npackages http://10.0.0.1")
	f.Fuzz(func(t *testing.T, answer string) {
		origins, _ := ParseAnswer(answer, []Kind{Packages, Checksums})
		require.LessOrEqual(t, len(origins), maxOrigins)
		for _, origin := range origins {
			g, err := grant.Parse(origin)
			require.NoError(t, err)
			require.True(t, g.Single(), origin)
			if IsPublicWebOrigin(origin) {
				require.Regexp(t, `^[a-z0-9_.-]+\.[a-z][a-z0-9-]+:(443|80)$`, origin)
			}
		}
	})
}
