package boot

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/cli/internal/config"
	"quoll/cli/internal/store"
	"quoll/schemas/plan"
)

func TestProxyVariables(t *testing.T) {
	for text, want := range map[string]string{
		"Proxy.test:3128": "http://proxy.test:3128", "https://me:p%40ss@proxy.test/": "https://me:p%40ss@proxy.test:443", "socks5h://[::1]": "socks5h://[::1]:1080",
	} {
		proxy, _, ok := parseProxy(text)
		require.True(t, ok, text)
		assert.Equal(t, want, proxy.String())
	}
	for _, text := range []string{"ftp://me:password@proxy.test", "http://me:password@proxy.test/proxy.pac", "me:password@proxy.test:0", "http://"} {
		t.Setenv("HTTP_PROXY", "127.0.0.1")
		t.Setenv("HTTPS_PROXY", text)
		_, _, err := findProxies(t.Context(), nil, true)
		require.ErrorContains(t, err, "HTTPS_PROXY is not a proxy's URL", text)
		assert.NotContains(t, err.Error(), "password")
	}
}

func TestTheFloorHasAProxyOnlyIfAGrantCouldNeedIt(t *testing.T) {
	session := store.Session{Proxies: []netip.AddrPort{netip.MustParseAddrPort("10.0.0.1:3128")}}
	for grant, needed := range map[string]bool{"example.com": true, "203.0.113.1:22": true, "host:80": false, "example.com:123/udp": false} {
		floor, err := Floor(config.Spec{Allow: []string{grant}}, session)
		require.NoError(t, err)
		assert.Equal(t, needed, floor[len(floor)-1] == plan.Reach{Prefix: "10.0.0.1/32", Port: 3128}, grant)
	}
}
