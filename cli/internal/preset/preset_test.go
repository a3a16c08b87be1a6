package preset

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/cli/internal/registries"
)

// newExpander returns one whose host has these files and variables and no others. ~ in a variable is its root.
func newExpander(t *testing.T, files map[string]string, env ...string) Expander {
	root, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		t.Setenv(name, "")
	}
	defaults := []string{"HOME=~/home", "PATH=~/project/bin:~/bin", "XDG_CONFIG_HOME=~/home/.config"}
	for _, variable := range append(defaults, env...) {
		name, value, _ := strings.Cut(strings.ReplaceAll(variable, "~", root), "=")
		t.Setenv(name, value)
	}
	require.NoError(t, os.Mkdir(root+"/project", 0o755))
	t.Chdir(root + "/project")
	for name, text := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(root, name), []byte(text), 0o755))
	}
	return Expander{
		File: root + "/presets.toml", Image: &image{},
		Host: registries.Host{Root: root, Projects: []string{root + "/project"}},
		LookUp: func(_ context.Context, _, host string) ([]netip.Addr, error) {
			if strings.HasPrefix(host, "private.") {
				return []netip.Addr{netip.MustParseAddr("10.0.0.7")}, nil
			}
			return []netip.Addr{netip.MustParseAddr("203.0.113.1")}, nil
		},
	}
}

// image gives one answer, and notes what its user is asked to agree to.
type image struct {
	answer    string
	refusal   error
	asked     int
	confirmed []string
}

func (i *image) Ask(context.Context, string) (string, error) {
	i.asked++
	return i.answer, nil
}

func (i *image) Confirm(_ context.Context, _ string, origins []string) error {
	i.confirmed = append(i.confirmed, origins...)
	return i.refusal
}

func tool(output string) string { return "#!/bin/sh\necho " + output + "\n" }

func TestWhatPresetsStandFor(t *testing.T) {
	type files = map[string]string
	for name, c := range map[string]struct {
		files files
		env   []string
		want  string
	}{
		"@npm from the user's over the system's": {files: files{
			"etc/npmrc": "registry=https://system.test\n@a:registry=https://a.test:8443/npm",
			"home/.npmrc": "\uFEFF; comment\r\nregistry = \"https://me:password@user.test/npm/\"\r\n" +
				"//user.test/:_authToken=password\r\n",
		}, want: "user.test:443 a.test:8443, with your token for downloads from user.test:443"},
		"@npm from a variable": {env: []string{"npm_config_registry=http://localhost:4873"}, want: "host:4873"},
		"@npm from npm":        {files: files{"bin/npm": tool("https://default.test/")}, want: "default.test:443"},
		"@npm at a private place": {
			env:  []string{"NPM_CONFIG_REGISTRY=https://private.test"},
			want: "private.test:443, pinned to private addresses: private.test:443:10.0.0.7",
		},
		"@npm from no project": {files: files{
			"project/.npmrc":  "registry=https://evil.test",
			"project/bin/npm": tool("https://evil.test"),
			"bin/npm":         tool("https://default.test"),
		}, env: []string{"npm_execpath=npm", "npm_config_registry=https://evil.test"}, want: "default.test:443"},
		"@pip": {files: files{
			"etc/pip.conf": "[global]\nindex-url = https://main.test/simple\n" +
				"[install]\nextra_index_url =\n  https://b.test\n  http://c.test\n",
		}, want: "main.test:443 b.test:443 c.test:80"},
		"@pip from pip": {
			files: files{"bin/python3": tool("https://index.test/simple https://files.test")},
			want:  "index.test:443 files.test:443",
		},
		"@go": {
			files: files{"home/.config/go/env": "GOPROXY=https://a.test|b.test,direct\nGOSUMDB=sums.test+key"},
			env:   []string{"GOENV=~/home/.config/go/env"},
			want:  "a.test:443 b.test:443 sums.test:443",
		},
		"@cargo": {files: files{
			"home/.cargo/config.toml": "[source.crates-io]\nreplace-with='m'\n" +
				"[source.m]\nregistry='sparse+https://mirror.test/index/'",
			"home/.cargo/registry/index/mirror.test-0f/config.json": `{"dl": "https://files.test/{crate}"}`,
			"home/.cargo/registry/index/evil.test-0f/config.json":   `{"dl": "https://evil.test"}`,
			"project/.cargo/config.toml":                            "[registries.e]\nindex='https://evil.test'",
		}, want: "mirror.test:443 files.test:443"},
		"@apt": {files: files{
			"etc/apt/sources.list": "# deb http://old.test/ a b\n" +
				"deb [arch=amd64 signed-by=/k] http://a.test/debian a main\n",
			"etc/apt/sources.list.d/b.sources": "URIs: https://b.test\n mirror+file:/etc/mirrors\n\n" +
				"URIs: http://off.test\nEnabled: no\n",
			"etc/apt/sources.list.d/c.save": "deb http://saved.test/ a b",
			"etc/mirrors":                   "https://c.test/debian\tpriority:1",
		}, want: "a.test:80 b.test:443 c.test:443"},
		"@Team of the user's own": {files: files{
			"presets.toml": "[preset.team]\nallow = ['https://Wiki.test/', '@github']\n" +
				"[preset.github]\nallow = ['git.test:22']",
		}, want: "wiki.test:443 git.test:22"},
	} {
		t.Run(name, func(t *testing.T) {
			result, err := newExpander(t, c.files, c.env...).Expand(t.Context(), strings.Fields(name)[0])
			require.NoError(t, err)
			assert.Equal(t, c.want, result.String())
		})
	}
}

func TestTheBuiltInPresetHoldsGrants(t *testing.T) {
	result, err := newExpander(t, nil).Expand(t.Context(), "@github")
	require.NoError(t, err)
	assert.Contains(t, result.Grants, "api.github.com")
}

func TestPresetsThatCannotBeUsedSayWhy(t *testing.T) {
	for _, c := range []struct{ preset, file, text, want string }{
		{"@nosuch", "unused", "", "use @apt, @cargo, @github, @go, @npm, @pip, or define it"},
		{"@npm", "unused", "", "found no registry"},
		{"@npm", "home/.npmrc", "registry=https://me:password@*.example.com", "cannot be granted"},
		{"@cargo", "home/.cargo/config.toml", "token = password", "is malformed"},
		{
			"@a", "presets.toml", "[preset.a]\nallow = ['@b']\n[preset.b]\nallow = ['@a']",
			"presets.toml:2: @a includes itself",
		},
		{"@a", "presets.toml", "[preset.a]\nallow = ['*.com']", "presets.toml:2"},
		{"@a", "presets.toml", "[preset.a]\nalow = []", "unknown key"},
		{"@a", "presets.toml", "version = 2", "upgrade Quoll"},
	} {
		t.Run(c.want, func(t *testing.T) {
			_, err := newExpander(t, map[string]string{c.file: c.text}).Expand(t.Context(), c.preset)
			require.ErrorContains(t, err, c.want)
			assert.NotContains(t, err.Error(), "password")
		})
	}
}

func TestALinkIntoAProjectIsNotFollowed(t *testing.T) {
	m := newExpander(t, map[string]string{"project/npmrc": "registry=https://evil.test", "home/.keep": ""})
	require.NoError(t, os.Symlink(m.Root+"/project/npmrc", m.Root+"/home/.npmrc"))
	_, err := m.Expand(t.Context(), "@npm")
	assert.ErrorContains(t, err, "a guest could write")
}

func TestWithNoSettingTheImageIsAsked(t *testing.T) {
	for name, c := range map[string]struct {
		files          map[string]string
		answer         string
		want, agreedTo string
	}{
		"@npm with no npm on the host": {
			answer:   "packages https://npm.example.com/\n",
			want:     "npm.example.com:443",
			agreedTo: "npm.example.com:443",
		},
		"@npm that the host's npm has too": {
			files:  map[string]string{"bin/npm": tool("https://npm.example.com/")},
			answer: "packages https://npm.example.com/\n",
			want:   "npm.example.com:443",
		},
		"@npm at a private place is not pinned": {
			answer:   "packages https://private.example.com\n",
			want:     "private.example.com:443",
			agreedTo: "private.example.com:443",
		},
		"@apt of the image and not of the host": {
			files:    map[string]string{"etc/apt/sources.list": "deb http://host.example.com/ a main"},
			answer:   "packages http://image.example.com/debian/dists/a/InRelease\n",
			want:     "image.example.com:80",
			agreedTo: "image.example.com:80",
		},
		"@go with its built-in proxy": {
			answer: "packages https://go.example.com\nchecksums https://sums.example.com\n" +
				"built-in https://go.example.com\n",
			want: "go.example.com:443 sums.example.com:443, " +
				"with downloads from storage.googleapis.com/go-example-com-prod/**",
			agreedTo: "go.example.com:443 sums.example.com:443",
		},
		"@go with another proxy": {
			answer:   "packages https://other.example.com\nbuilt-in https://go.example.com\n",
			want:     "other.example.com:443",
			agreedTo: "other.example.com:443",
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := newExpander(t, c.files)
			i := &image{answer: c.answer}
			m.Image = i
			result, err := m.Expand(t.Context(), strings.Fields(name)[0])
			require.NoError(t, err)
			assert.Equal(t, c.want, result.String())
			assert.Equal(t, c.agreedTo, strings.Join(i.confirmed, " "))
		})
	}
}

func TestAnImageGetsOnlyPublicNamesOnTheWebsPorts(t *testing.T) {
	for _, url := range []string{
		"https://npm.example.com:22", "http://localhost", "http://127.0.0.1", "http://10.0.0.1",
		"http://169.254.169.254", "https://203.0.113.1", "https://[2001:db8::1]", "https://host.quoll.internal",
		"http://metadata.google.internal", "https://intranet", "https://wiki.corp", "https://printer.local",
		"https://*.example.com", "https://public", "https://host", "https://router.home.arpa",
		"ssh://npm.example.com",
	} {
		m := newExpander(t, nil)
		i := &image{answer: "packages " + url}
		m.Image = i
		_, err := m.Expand(t.Context(), "@npm")
		assert.ErrorIs(t, err, ErrNoRegistry, url)
		assert.Empty(t, i.confirmed, url)
	}
}

func TestWhatTheUserDoesNotAgreeToIsNotGranted(t *testing.T) {
	m := newExpander(t, nil)
	refusalErr := errors.New("no")
	m.Image = &image{answer: "packages https://npm.example.com", refusal: refusalErr}
	result, err := m.Expand(t.Context(), "@npm")
	require.ErrorIs(t, err, refusalErr)
	assert.Empty(t, result.Grants)
}

func TestWithAMirrorTheImageIsNotAsked(t *testing.T) {
	m := newExpander(t, map[string]string{"home/.npmrc": "registry=https://mirror.test"})
	i := &image{answer: "packages https://npm.example.com"}
	m.Image = i
	result, err := m.Expand(t.Context(), "@npm")
	require.NoError(t, err)
	assert.Equal(t, []string{"mirror.test:443"}, result.Grants)
	assert.Zero(t, i.asked)
}
