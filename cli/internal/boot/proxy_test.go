package boot

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestProxyVariables(t *testing.T) {
	for text, want := range map[string]string{
		"Proxy.test:3128":               "http://proxy.test:3128",
		"https://me:p%40ss@proxy.test/": "https://me:p%40ss@proxy.test:443",
		"socks5h://[::1]":               "socks5h://[::1]:1080",
	} {
		proxy, _, ok := parseProxy(text)
		require.True(t, ok, text)
		assert.Equal(t, want, proxy.String())
	}
	for _, text := range []string{
		"ftp://me:password@proxy.test", "http://me:password@proxy.test/proxy.pac", "me:password@proxy.test:0",
		"http://",
	} {
		t.Setenv("HTTP_PROXY", "127.0.0.1")
		t.Setenv("HTTPS_PROXY", text)
		_, err := findProxies(t.Context(), nil, true)
		require.ErrorContains(t, err, "HTTPS_PROXY is not a proxy's URL", text)
		assert.NotContains(t, err.Error(), "password")
	}
}
