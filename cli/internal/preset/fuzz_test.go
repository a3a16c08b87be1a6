package preset

import (
	"context"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quoll/cli/internal/registries"
	"quoll/internal/policy/grant"
)

// FuzzSettings puts one text in the place of the user's presets, of each package manager's settings,
// and of an image's answer.
func FuzzSettings(f *testing.F) {
	f.Add("[preset.mine]\nallow = ['a.test', '@github']")
	f.Add("registry=https://u:p@a.test/x\n@s:registry=http://localhost:1\n" +
		"GOPROXY=a.test|direct\n[global]\nindex-url = https://b.test/simple\n")
	f.Add("deb [a=b] https://a.test/debian x\n\nURIs: http://b.test\n mirror+file:/etc/npmrc\nEnabled: yes\n")
	f.Add("[source.a]\nregistry = 'sparse+https://a.test/'")
	f.Add("packages https://a.example.com\nbuilt-in https://a.example.com\nmachine a.test login u password p")
	root := f.TempDir()
	files := []string{
		"presets.toml", "etc/npmrc", "etc/pip.conf", "etc/apt/sources.list",
		".netrc", ".cargo/config.toml", ".config/go/env",
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, variable := range os.Environ() {
			if name, _, _ := strings.Cut(variable, "="); name != "TMPDIR" {
				t.Setenv(name, "")
			}
		}
		t.Setenv("HOME", root)
		if strings.Contains(text, "..") {
			return // A mirror list could lie outside the root.
		}
		for _, name := range files {
			file := filepath.Join(root, name)
			require.NoError(t, os.MkdirAll(filepath.Dir(file), 0o700))
			require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
		}
		m := Expander{
			Host:   registries.Host{Root: root},
			Image:  &image{answer: text},
			LookUp: func(context.Context, string, string) ([]netip.Addr, error) { return nil, nil },
		}
		for _, name := range []string{"@npm", "@pip", "@go", "@cargo", "@apt", "@mine"} {
			if name == "@mine" {
				m.File = root + "/" + files[0]
			}
			result, _ := m.Expand(t.Context(), name) // What it has found before an error must be sound too.
			for _, text := range result.Grants {
				g, err := grant.Parse(text)
				require.NoError(t, err)
				require.True(t, g.Single() || name == "@mine", "a registry is one host, and %s is not", text)
			}
		}
	})
}
