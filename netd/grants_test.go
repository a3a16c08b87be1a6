package main

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/audit"
	"quoll/internal/ipc/interceptwire"
	"quoll/internal/ipc/link"
	"quoll/internal/policy/address"
	"quoll/netd/internal/names"
	"quoll/schemas/intercept"
	"quoll/schemas/settings"
)

func udpEcho(t *testing.T) (port string) {
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	go func() {
		datagram := make([]byte, 1<<16)
		for {
			n, from, err := socket.ReadFrom(datagram)
			if err != nil {
				return
			}
			_, _ = socket.WriteTo(datagram[:n], from)
		}
	}()
	return portOf(socket.LocalAddr())
}

func TestEveryFormOfGrantLeadsWhereItSays(t *testing.T) {
	otherProtocol := map[string]string{"tcp": "udp", "udp": "tcp"}
	for network, port := range map[string]string{"tcp": newWitness(t, echo).port, "udp": udpEcho(t)} {
		for _, c := range []struct{ grant, host, leadsTo string }{
			{"a.test", "a.test", "203.0.113.1"},
			{"six.test", "six.test", "[2001:db8::6]"},
			{"*.wild.test", "x.wild.test", "203.0.113.2"},
			{"203.0.113.7", "203.0.113.7", "203.0.113.7"}, {"[2001:db8::7]", "[2001:db8::7]", "[2001:db8::7]"},
			{"10.1.0.0/16", "10.1.2.3", "10.1.2.3"},
			{"[fd00::/8]", "[fd00::1]", "[fd00::1]"},
			{"host", "host.quoll.internal", "127.0.0.1"},
			{"public", "a.test", "203.0.113.1"},
			{"public", "[2001:db8::7]", "[2001:db8::7]"},
			{"pinned.test", "pinned.test", "10.0.0.9"},
		} {
			t.Run(c.grant+"/"+network, func(t *testing.T) {
				policy := settings.NetPolicy{
					Grants: []string{c.grant + port + "/" + network}, Pins: []string{"pinned.test=10.0.0.9"},
				}
				r := newRigWith(t, policy, rigOptions{})
				r.serveDNS(zone("a.test. A 203.0.113.1", "six.test. AAAA 2001:db8::6", "x.wild.test. A 203.0.113.2"))
				assert.True(t, r.reaches(network, c.host+port))
				assert.False(t, r.reaches(otherProtocol[network], c.host+port), "the other protocol")
				assert.False(t, r.reaches(network, c.host+":9"), "another port")
				assert.Equal(t, []netip.AddrPort{netip.MustParseAddrPort(c.leadsTo + port)}, readLocked(r, &r.dialled))
			})
		}
	}
}

func TestANameThatSharesAnAddressStaysShut(t *testing.T) {
	w := newWitness(t, echo)
	r := newRig(t, "a.test"+w.port, "b.test"+w.port)
	r.serveDNS(zone("a.test. A 203.0.113.1", "b.test. A 203.0.113.1", "c.test. A 203.0.113.1"))
	wasB := r.resolve("b.test").String()
	for _, grants := range [][]string{
		{"a.test" + w.port},
		{"other.test", "a.test" + w.port}, // This is a reload.
	} {
		r.setGrants(grants...)
		asked := len(readLocked(r, &r.asked))
		for _, host := range []string{"b.test", "c.test", wasB, "203.0.113.1", "28.254.7.7"} {
			assert.False(t, r.reaches("tcp", host+w.port), host)
		}
		assert.Equal(t, dns.RcodeNameError, r.query("tcp", "c.test", dns.TypeTXT).Rcode)
		assert.Len(t, readLocked(r, &r.asked), asked)
		assert.Empty(t, readLocked(r, &r.dialled))
	}
	assert.True(t, r.reaches("tcp", "a.test"+w.port))
	want := audit.Event{Kind: audit.EventDeny, Target: "b.test" + w.port, Reason: audit.ReasonNoGrant}
	assert.Contains(t, r.journalled(audit.EventDeny), want)
}

func TestNamesAndPublicLeadToNothingPrivate(t *testing.T) {
	w := newWitness(t, echo)
	r := newRig(t, "public")
	var records, hosts []string
	for i, addr := range strings.Fields(`127.0.0.1 0.0.0.0 10.0.0.1 172.16.0.1 192.168.0.1
		100.64.0.1 169.254.1.1 198.19.255.1 224.0.0.1
		:: ::1 fe80::1 fd00::1 ff02::1 ::ffff:127.0.0.1 ::127.0.0.1 64:ff9b::10.0.0.1 2002:7f00:1::`) {
		kind := "A"
		if strings.Contains(addr, ":") {
			kind = "AAAA"
		}
		records = append(records, fmt.Sprintf("n%d.test. %s %s", i, kind, addr))
		hosts = append(hosts, fmt.Sprintf("n%d.test", i))
	}
	r.serveDNS(zone(records...))
	for _, host := range append(hosts, "10.0.0.1", "100.64.0.1", "198.19.255.1", "[fd00::1]", "[64:ff9b::10.0.0.1]") {
		assert.False(t, r.reaches("tcp", host+w.port), host)
	}
	assert.Empty(t, readLocked(r, &r.dialled))
	assert.Len(t, r.journalled(audit.EventDeny), len(hosts)+5)
}

func TestNamesWorkBehindAVPNThatMakesUpAddresses(t *testing.T) {
	w := newWitness(t, echo)
	r := newRig(t, "public")
	r.serveDNS(zone("a.test. A 198.18.0.7", "b.test. A 10.0.0.1", names.Nonexistent+". A 198.18.0.8"))
	assert.True(t, r.reaches("tcp", "a.test"+w.port))
	assert.False(t, r.reaches("tcp", "b.test"+w.port))
	assert.False(t, r.reaches("tcp", "198.18.0.7"+w.port), "only a name leads there")
}

func TestAFakeAddressLooksPublicAndIsNeverDialled(t *testing.T) {
	w := newWitness(t, echo)
	r := newRig(t, "public")
	r.serveDNS(zone("a.test. A 203.0.113.1"))
	assert.True(t, address.Public(r.resolve("a.test")))
	assert.False(t, r.reaches("tcp", "28.254.7.7"+w.port))
	assert.Empty(t, readLocked(r, &r.dialled))
}

func TestRebindingGainsNothing(t *testing.T) {
	w := newWitness(t, echo)
	r := newRig(t, "a.test"+w.port)
	r.serveDNS(func(question dns.Question, reply *dns.Msg) {
		addr := "203.0.113.1"
		if len(readLocked(r, &r.asked)) > 2 {
			addr = "127.0.0.1"
		}
		zone("a.test. A "+addr)(question, reply)
	})
	assert.True(t, r.reaches("tcp", "a.test"+w.port), "the guest's query, and the one look-up at connect")
	assert.False(t, r.reaches("tcp", "a.test"+w.port))
	assert.Equal(t, []netip.AddrPort{netip.MustParseAddrPort("203.0.113.1" + w.port)}, readLocked(r, &r.dialled))
}

func TestARevokeClosesWhatRestedOnIt(t *testing.T) {
	w, udpPort := newWitness(t, echo), udpEcho(t)
	kept := []string{"kept.test" + w.port, "private.test" + w.port, "public.test" + w.port}
	r := newRig(t, append(kept, "gone.test"+w.port, "10.0.0.1"+w.port, "public"+w.port, "gone.test"+udpPort+"/udp")...)
	r.serveDNS(zone("kept.test. A 203.0.113.1", "gone.test. A 203.0.113.1", "private.test. A 10.0.0.1",
		"public.test. A 203.0.113.1"))
	closing := []net.Conn{r.mustDial("tcp", "public.test"+w.port)} // The host that it asked for was never checked.
	require.True(t, echoes(closing[0], "before"))
	r.setGrants(append(kept, "gone.test"+w.port, "10.0.0.1"+w.port, "gone.test"+udpPort+"/udp")...)
	closing = append(closing, r.mustDial("tcp", "gone.test"+w.port), r.mustDial("tcp", "private.test"+w.port),
		r.mustDial("udp", "gone.test"+udpPort))
	lasting := r.mustDial("tcp", "kept.test"+w.port)
	for _, conn := range append(closing[1:], lasting) {
		require.True(t, echoes(conn, "before"))
	}
	r.setGrants(kept...)
	before := w.bytes.Load()
	for i, conn := range closing[:3] {
		assert.False(t, echoes(conn, "after"), i)
	}
	r.eventually("the origin sees them close", func() bool { return w.open.Load() == 1 })
	assert.Equal(t, before, w.bytes.Load())
	assert.True(t, echoes(lasting, "after"))
	r.eventually("datagrams are refused", func() bool {
		_, _ = io.WriteString(closing[3], "after")
		return len(r.journalled(audit.EventDeny)) > 0
	})
	assert.Equal(t, "gone.test"+udpPort+"/udp", r.journalled(audit.EventDeny)[0].Target)
}

func TestAConnectionMustAskForTheNameThatWasGranted(t *testing.T) {
	var hosts []string
	handler := http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		hosts = append(hosts, request.Host)
	})
	plain, secure := httptest.NewServer(handler), httptest.NewTLSServer(handler)
	defer plain.Close()
	defer secure.Close()
	plainPort, securePort := portOf(plain.Listener.Addr()), portOf(secure.Listener.Addr())
	r := newRig(t, "a.test"+plainPort, "a.test"+securePort, "b.test"+plainPort)
	r.serveDNS(zone("a.test. A 203.0.113.1"))

	client := r.client()
	assert.Equal(t, "200 ", get(client, "http://a.test"+plainPort))
	request, _ := http.NewRequest(http.MethodGet, "http://a.test"+plainPort, nil)
	request.Host = "b.test"
	response, err := client.Do(request) // On the same connection.
	require.NoError(t, err)
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	assert.Equal(t, http.StatusForbidden, response.StatusCode)
	assert.Equal(t, "quoll: blocked a.test"+plainPort+": its HTTP Host is \"b.test\"\n", string(body))
	assert.Equal(t, []string{"a.test" + plainPort}, hosts)
	assert.Len(t, readLocked(r, &r.dialled), 1)

	shake := func(name string) error {
		config := &tls.Config{ServerName: name, InsecureSkipVerify: true}
		return tls.Client(r.mustDial("tcp", "a.test"+securePort), config).Handshake()
	}
	require.NoError(t, shake("a.test"))
	require.Error(t, shake("b.test"))
	want := audit.Event{Kind: audit.EventDeny, Target: "a.test" + securePort, Reason: `its TLS name is "b.test"`}
	assert.Contains(t, r.journalled(audit.EventDeny), want)
	r.setGrants("public")
	assert.NoError(t, shake("b.test"), "any public name may be asked for")
}

func TestPlainHTTPIsToldWhyItWasDenied(t *testing.T) {
	r := newRig(t, "a.test:443", "private.test")
	r.serveDNS(zone("a.test. A 203.0.113.1", "private.test. A 10.0.0.1"))
	assert.Regexp(t, `^403 quoll: blocked a.test:80: no grant\nhint: .*--allow a.test:80`,
		get(r.client(), "http://a.test/"))
	assert.Regexp(t, `^403 quoll: blocked 203.0.113.1:80: no grant`, get(r.client(), "http://203.0.113.1/"))
	assert.Regexp(t, `^403 quoll: blocked private.test:80: it leads to 10.0.0.1`,
		get(r.client(), "http://private.test/"))
	assert.Empty(t, readLocked(r, &r.dialled))
}

func TestPlainHTTPDoesNotGetRoundRules(t *testing.T) {
	w := newWitness(t, echo)
	policy := settings.NetPolicy{Grants: []string{"a.test" + w.port, "public"}, HostsWithRules: []string{"a.test"}}
	r := newRigWith(t, policy, rigOptions{})
	r.serveDNS(zone("a.test. A 203.0.113.1"))
	assert.Regexp(t, "^403 .*only over HTTPS", get(r.client(), "http://a.test"+w.port))
	assert.Zero(t, w.bytes.Load())
}

func TestCreddReachesOnlyWhatItIntercepts(t *testing.T) {
	w := newWitness(t, echo)
	policy := settings.NetPolicy{Grants: []string{"public"}, Intercepted: []string{"203.0.113.1" + w.port}}
	r := newRigWith(t, policy, rigOptions{})
	for origin, allowed := range map[string]bool{
		"203.0.113.1" + w.port: true, "203.0.113.2" + w.port: false, "": false,
	} {
		stream, err := r.credd.Open()
		require.NoError(t, err)
		wire := link.NewWire(stream, interceptwire.MaxMessage)
		require.NoError(t, intercept.OriginCodec.Send(wire, intercept.Origin{Address: origin}))
		dialed, err := intercept.DialedCodec.Receive(wire)
		require.NoError(t, err)
		assert.Equal(t, allowed, dialed.Error == "" && echoes(stream, "ping"), origin)
	}
	assert.Len(t, readLocked(r, &r.dialled), 1)
}
