package grant

import (
	"flag"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"quoll/internal/policy/address"
	"quoll/schemas/plan"
)

// The seed is fixed, so a failure repeats. -rapid.seed picks another.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "3000"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// Few names, addresses and ports, so that grants and destinations often meet.
var (
	someNames = rapid.SampledFrom(strings.Fields("a.test b.test x.a.test y.x.a.test xa.test a.test.b.test " + HostName))
	somePorts = rapid.SampledFrom([]uint16{22, 80, 443, 8080})
	someAddrs = rapid.Map(rapid.SampledFrom(strings.Fields(`203.0.113.1 203.0.113.200 10.0.0.1 127.0.0.1 0.0.0.0
		100.64.0.1 169.254.1.1 169.254.169.254 224.0.0.1 2001:db8::1 fd00::1 fd00:ec2::254 ::1 ::ffff:10.0.0.1
		::ffff:203.0.113.1 64:ff9b::a00:1 64:ff9b::a9fe:a9fe`)), netip.MustParseAddr)
)

// A model is a grant as its parts, from which the right decision is plain.
type model struct {
	host string
	port uint16
	udp  bool
}

var models = rapid.Custom(func(t *rapid.T) (m model) {
	m.host = rapid.SampledFrom(strings.Fields(`a.test x.a.test *.a.test *.b.test public host 203.0.113.1
		203.0.113.0/25 10.0.0.0/8 0.0.0.0/0 169.254.0.0/16 [2001:db8::1] [fd00::/8] [::/0]`)).Draw(t, "host")
	m.udp = rapid.Bool().Draw(t, "udp")
	if m.host == "host" || m.udp && m.host != "public" || rapid.Bool().Draw(t, "has a port") {
		m.port = somePorts.Draw(t, "port")
	}
	return m
})

func (m model) String() string {
	text := m.host
	if m.port != 0 {
		text += fmt.Sprint(":", m.port)
	}
	if m.udp {
		text += "/udp"
	}
	return text
}

func (m model) opens(port uint16, udp bool) bool {
	return m.udp == udp && (m.port == port || m.port == 0 && (m.host == "public" || port == 80 || port == 443))
}

func (m model) hasName(name string) bool {
	if name == HostName {
		return m.host == "host"
	}
	return m.host == "public" || m.host == name || m.host[0] == '*' && strings.HasSuffix(name, m.host[1:])
}

func (m model) hasAddress(addr netip.Addr) bool {
	bare := strings.Trim(m.host, "[]")
	prefix, _ := netip.ParsePrefix(bare)
	named := bare == addr.Unmap().String() || prefix.Contains(addr.Unmap())
	return !address.Forbidden(addr) && (m.host == "public" && address.Public(addr) || named)
}

func policyOf(t *rapid.T, grants []model, udp bool) Policy {
	var texts []string
	for _, m := range grants {
		texts = append(texts, m.String())
	}
	p, err := NewPolicy(texts, nil)
	require.NoError(t, err)
	if udp {
		return p.UDP()
	}
	return p
}

func TestDecisionsAreExactlyWhatWasGranted(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		grants := rapid.SliceOfN(models, 0, 4).Draw(t, "grants")
		udp, port := rapid.Bool().Draw(t, "udp"), somePorts.Draw(t, "port")
		name, addr := someNames.Draw(t, "name"), someAddrs.Draw(t, "addr")
		p, dst := policyOf(t, grants, udp), netip.AddrPortFrom(addr, port)
		opensName := func(m model) bool { return m.opens(port, udp) && m.hasName(name) }
		opensAddress := func(m model) bool { return m.opens(port, udp) && m.hasAddress(addr) }
		hasName := func(m model) bool { return m.hasName(name) }
		require.Equal(t, slices.ContainsFunc(grants, opensName), p.AllowsName(name, port))
		require.Equal(t, slices.ContainsFunc(grants, opensAddress), p.AllowsAddress(dst))
		require.Equal(t, slices.ContainsFunc(grants, hasName), p.Knows(name))

		// The allow-list has room for whatever netd would dial, and for no private address that was not granted.
		listed := !address.Forbidden(addr) && slices.ContainsFunc(p.AllowList(), func(r plan.Reach) bool {
			prefix, _ := netip.ParsePrefix(r.Prefix)
			hasAddress := prefix.Contains(addr.Unmap()) || r.Prefix == "" && address.Public(addr)
			return r.UDP == udp && (r.Port == 0 || r.Port == port) && hasAddress
		})
		if p.AllowsAddress(dst) || name != HostName && p.AllowsName(name, port) && p.AllowsAnswer(dst) {
			require.True(t, listed)
		} else if !address.Public(addr) && !addr.IsLoopback() {
			require.False(t, listed)
		}
	})
}

func TestAGrantWithinACeilingOpensNothingMore(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		inner, ceiling := models.Draw(t, "inner"), rapid.SliceOfN(models, 1, 3).Draw(t, "ceiling")
		narrow, wide := policyOf(t, []model{inner}, inner.udp), policyOf(t, ceiling, inner.udp)
		name := someNames.Draw(t, "name")
		dst := netip.AddrPortFrom(someAddrs.Draw(t, "addr"), somePorts.Draw(t, "port"))
		if narrow.grants[0].Within(wide.grants) {
			require.True(t, !narrow.AllowsName(name, dst.Port()) || wide.AllowsName(name, dst.Port()))
			require.True(t, !narrow.AllowsAddress(dst) || wide.AllowsAddress(dst))
		}
	})
}

func TestWhateverParsesHasOneSpelling(t *testing.T) {
	pieces := rapid.SampledFrom(strings.Fields(`a.test A.Test. *. * . : :80 :0 :065535 /udp /UDP /tcp / /8
		/128 [ ] :: ::1 10.0.0.1 0x7f 1 public host https:// http:// @ bücher ß xn-- 。 %eth0 ::ffff: com co.uk - _`))
	rapid.Check(t, func(t *rapid.T) {
		joined := rapid.Map(rapid.SliceOfN(pieces, 1, 5), func(p []string) string { return strings.Join(p, "") })
		text := rapid.OneOf(rapid.Map(models, model.String), joined).Draw(t, "text")
		if g, err := Parse(text); err == nil {
			again, err := Parse(g.String())
			require.NoError(t, err)
			require.Equal(t, g, again)
			require.Regexp(t, `^[][a-z0-9*_.:/-]+$`, g.String())
		}
	})
}
