package grant

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/schemas/plan"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		"example.com": "example.com", "Example.COM.:22": "example.com:22", "*.example.com": "*.example.com",
		"https://Example.com/": "example.com:443", "http://example.com": "example.com:80",
		"https://example.com:8443": "example.com:8443",
		"203.0.113.7:5432":         "203.0.113.7:5432", "[2001:db8::7]:443": "[2001:db8::7]:443",
		"2001:db8::7":     "[2001:db8::7]",
		"10.1.2.3/16:443": "10.1.0.0/16:443", "fd00::/8:80": "[fd00::/8]:80", "[::ffff:203.0.113.7]:1": "203.0.113.7:1",
		"host:8080": "host:8080", "host.quoll.internal:1": "host:1", "public": "public",
		"bücher.example":      "xn--bcher-kva.example",
		"Example.com:123/UDP": "example.com:123/udp", "10.0.0.0/8:53/udp": "10.0.0.0/8:53/udp",
		"public/udp": "public/udp", "a.test:22/tcp": "a.test:22",
	} {
		for _, spelling := range []string{text, want} {
			g, err := Parse(spelling)
			if assert.NoError(t, err) {
				assert.Equal(t, want, g.String())
			}
		}
	}
	for _, text := range []string{
		"", "*", "*.com", "*.co.uk", "a.*.com", "example.com:0", "example.com:65536", "example.com:",
		"example.com/path",
		"https://example.com/path", "https://user:key@example.com", "ftp://example.com", "a.com,b.com", "host",
		"localhost:80",
		"0x7f.1", "2130706433", "0.0.0.0:80", "169.254.169.254", "[::ffff:169.254.169.254]:80", "[fe80::1%eth0]:80",
		"a..b",
		"example.com/udp", "host/udp", "a.test:1/tcp/udp", "a.test:1/sctp", "@github",
	} {
		_, err := Parse(text)
		assert.Error(t, err, text)
	}
	for _, text := range []string{
		"a.test", "a.test=b.test", "a.test=10.0.0.0/8", "a.test=169.254.169.254", "a.test:x:10.0.0.1",
		HostName + "=10.0.0.1",
	} {
		_, err := ParsePin(text)
		assert.Error(t, err, text)
	}
}

func TestDecisions(t *testing.T) {
	p, err := NewPolicy([]string{"a.test", "*.b.test:22", "169.254.0.0/16:80", "public:8080"}, nil)
	require.NoError(t, err)
	assert.True(t, p.AllowsName("a.test", 443) && p.AllowsName("a.test", 80) && p.AllowsName("x.y.b.test", 22))
	for name, port := range map[string]uint16{
		"a.test": 22, "x.a.test": 443, "b.test": 22, "xb.test": 22, HostName: 8080,
	} {
		assert.False(t, p.AllowsName(name, port), name)
	}
	for text, want := range map[string]bool{
		"203.0.113.1:8080": true, "203.0.113.1:443": false, "10.0.0.1:8080": false, "169.254.1.1:80": true,
		"169.254.169.254:80": false,
	} {
		assert.Equal(t, want, p.AllowsAddress(netip.MustParseAddrPort(text)), text)
	}
	for text, want := range map[string]bool{
		"203.0.113.1:443": true, "127.0.0.1:443": false, "169.254.1.1:80": true, "169.254.169.254:80": false,
	} {
		assert.Equal(t, want, p.AllowsAnswer(netip.MustParseAddrPort(text)), text)
	}
	assert.False(t, Policy{}.Knows("a.test"))
}

func TestAllowList(t *testing.T) {
	p, err := NewPolicy(
		[]string{"a.test", "pinned.test:1", "*.b.test:2", "10.0.0.0/8:3", "host:4"},
		[]string{"pinned.test=127.0.0.2", "x.b.test:2:10.0.0.2", "x.b.test:9:10.0.0.9", "ungranted.test=10.0.0.3"})
	require.NoError(t, err)
	assert.Equal(t, []plan.Reach{
		{Port: 443}, {Port: 80}, {Prefix: "127.0.0.2/32", Port: 1}, {Port: 2}, {Prefix: "10.0.0.2/32", Port: 2},
		{Prefix: "10.0.0.0/8", Port: 3}, {Prefix: "127.0.0.1/32", Port: 4}, {Prefix: "::1/128", Port: 4},
	}, p.AllowList())
}
