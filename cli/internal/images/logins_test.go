package images

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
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

	require.NoError(t, os.WriteFile(config, []byte(`{"auths": {"registry.test": {"username": "me", "password": "made-up"}}}`), 0o600))
	login, err := logins{}.Resolve(registry)
	require.NoError(t, err)
	found, err := login.Authorization()
	require.NoError(t, err)
	assert.Equal(t, "made-up", found.Password)

	require.NoError(t, os.Truncate(config, 2<<20))
	_, err = logins{}.Resolve(registry)
	assert.ErrorContains(t, err, "config.json is larger than 1 MiB")
}
