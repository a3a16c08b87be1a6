package images

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/hint"
)

func TestAFileOfLoginsHasALimit(t *testing.T) {
	home := t.TempDir()
	for _, variable := range []string{"HOME", "DOCKER_CONFIG", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME"} {
		t.Setenv(variable, home)
	}
	t.Setenv("REGISTRY_AUTH_FILE", "")
	registry, err := name.NewRegistry("registry.test")
	require.NoError(t, err)
	config := filepath.Join(home, "config.json")

	const auths = `{"auths": {"registry.test": {"username": "me", "password": "made-up"}}}`
	require.NoError(t, os.WriteFile(config, []byte(auths), 0o600))
	login, err := logins{}.Resolve(registry)
	require.NoError(t, err)
	found, err := login.Authorization()
	require.NoError(t, err)
	assert.Equal(t, "made-up", found.Password)

	require.NoError(t, os.Truncate(config, 2<<20))
	_, err = logins{}.Resolve(registry)
	assert.ErrorContains(t, err, "config.json is larger than 1 MiB")
}

func TestACredentialHelperThatFailsGetsAHint(t *testing.T) {
	home := t.TempDir()
	for _, variable := range []string{"HOME", "DOCKER_CONFIG", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "PATH"} {
		t.Setenv(variable, home)
	}
	t.Setenv("REGISTRY_AUTH_FILE", "")
	require.NoError(t, os.WriteFile(filepath.Join(home, "config.json"), []byte(`{"credsStore": "missing"}`), 0o600))
	ref, err := name.ParseReference("registry.test/image")
	require.NoError(t, err)

	_, err = logins{}.Resolve(ref.Context())
	require.Error(t, err)
	_, advice := hint.Split(addHint(ref, err))
	assert.Contains(t, advice, "credsStore")
}
