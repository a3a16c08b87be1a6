package allowlist

import (
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/schemas/plan"
)

func newList(t *testing.T, entries ...plan.Reach) *List {
	t.Helper()
	list := New(entries)
	list.resolvConf = filepath.Join(t.TempDir(), "resolv.conf")
	const resolvConf = "# nameserver 10.0.0.8\nnameserver 127.0.0.53\nnameserver 169.254.169.254\n"
	require.NoError(t, os.WriteFile(list.resolvConf, []byte(resolvConf), 0o600))
	list.hostAddrs = func() ([]net.Addr, error) {
		return []net.Addr{&net.IPNet{IP: net.ParseIP("198.51.100.1")}, &net.IPNet{IP: net.ParseIP("198.19.0.1")}}, nil
	}
	return list
}

// The protocols, as Permits takes them.
const tcp, udp = false, true

func assertPermits(t *testing.T, list *List, isUDP bool, targets string) {
	t.Helper()
	for target := range strings.FieldsSeq(targets) {
		assert.True(t, list.Permits(netip.MustParseAddrPort(target), isUDP), target)
	}
}

func assertRefuses(t *testing.T, list *List, isUDP bool, targets string) {
	t.Helper()
	for target := range strings.FieldsSeq(targets) {
		assert.False(t, list.Permits(netip.MustParseAddrPort(target), isUDP), target)
	}
}

func TestANameGrantOpensItsPortOnPublicAddressesOnly(t *testing.T) {
	list := newList(t, plan.Reach{Port: 443})
	assertPermits(t, list, tcp, `
		203.0.113.1:443 [2001:db8::1]:443 [::ffff:203.0.113.1]:443 [64:ff9b::203.0.113.1]:443 127.0.0.53:53
		198.18.0.7:443`)
	assertRefuses(t, list, tcp, `
		203.0.113.1:80 127.0.0.1:443 127.0.0.53:443 [::1]:443 0.0.0.0:443 0.1.2.3:443 [::]:443 10.0.0.1:443
		172.16.0.1:443 192.168.0.1:443 100.64.0.1:443 169.254.1.1:443 198.19.0.1:443 198.18.0.7:80 224.0.0.1:443
		255.255.255.255:443 [fe80::1]:443 [fd00::1]:443 [fec0::1]:443 [ff02::1]:443 [::ffff:127.0.0.1]:443
		[::127.0.0.1]:443 [64:ff9b::10.0.0.1]:443 [2002:a00:1::1]:443 [2001::1]:443 198.51.100.1:443
		[::ffff:198.51.100.1]:443 [64:ff9b::198.51.100.1]:443`)
	assertPermits(t, list, udp, "127.0.0.53:53")
	assertRefuses(t, list, udp, "203.0.113.1:443 203.0.113.1:53 10.0.0.8:53 127.0.0.53:54")
}

func TestAMetadataAddressOpensOnlyAsTheHostsResolver(t *testing.T) {
	list := newList(t, plan.Reach{}, plan.Reach{Prefix: "0.0.0.0/0"}, plan.Reach{Prefix: "::/0"})
	assertPermits(t, list, tcp, "169.254.1.1:80 127.0.0.1:80 169.254.169.254:53")
	assertPermits(t, list, udp, "169.254.169.254:53")
	assertRefuses(t, newList(t, plan.Reach{Prefix: "0.0.0.0/0"}), tcp, "169.254.169.254:53")
	assertRefuses(t, list, tcp, `
		169.254.169.254:80 168.63.129.16:53 [::ffff:169.254.169.254]:80 [64:ff9b::169.254.169.254]:80
		[2002:a9fe:a9fe::]:80 [fd00:ec2::254]:80 100.100.100.200:80 168.63.129.16:80 169.254.170.2:80 0.0.0.0:80`)
}

func TestResolversOnlyWhereAGrantNeedsThem(t *testing.T) {
	assertRefuses(t, newList(t), udp, "127.0.0.53:53")
	list := newList(t, plan.Reach{Prefix: "127.0.0.1/32", Port: 8080})
	assertPermits(t, list, tcp, "127.0.0.1:8080")
	assertRefuses(t, list, tcp, "127.0.0.53:53 127.0.0.2:8080 127.0.0.1:8081 203.0.113.1:8080")
}

func TestAnEntryOpensOneProtocol(t *testing.T) {
	list := newList(t,
		plan.Reach{Port: 123, UDP: true},
		plan.Reach{Prefix: "10.0.0.0/8", Port: 5, UDP: true},
		plan.Reach{Prefix: "damaged"},
	)
	assertPermits(t, list, udp, "203.0.113.1:123 10.0.0.1:5")
	assertRefuses(t, list, udp, "203.0.113.1:5 10.0.0.1:123 198.51.100.1:123 224.0.0.1:123")
	assertRefuses(t, list, tcp, "203.0.113.1:123 10.0.0.1:5")
}
