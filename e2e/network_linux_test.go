package e2e

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/e2e/internal/mock"
	"quoll/e2e/internal/sealed"
	"quoll/schemas/control"
)

// resolver plays the host's name server, and returns the names that it has been asked for.
func (u *user) resolver(addresses map[string]string) (asked func() []string) {
	var mu sync.Mutex
	var names []string
	conn, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.ParseIP(sealed.Resolver), Port: 53})
	require.NoError(u, err)
	u.Cleanup(func() { _ = conn.Close() })
	server := &dns.Server{PacketConn: conn, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		question, reply := query.Question[0], new(dns.Msg).SetReply(query)
		mu.Lock()
		names = append(names, question.Name)
		mu.Unlock()
		if addr, err := netip.ParseAddr(addresses[question.Name]); err == nil && question.Qtype == dns.TypeA {
			reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET}, A: addr.AsSlice()}}
		}
		_ = w.WriteMsg(reply)
	})}
	go func() { _ = server.ActivateAndServe() }()
	return func() []string {
		mu.Lock()
		defer mu.Unlock()
		return names
	}
}

func fetch(host string, port int) string { return fmt.Sprintf("wget -qO- http://%s:%d", host, port) }

func TestNothingIsReachableByDefault(t *testing.T) {
	u := newUser(t)
	witness := u.serve("0.0.0.0", mock.Say("reached"))
	asked := u.resolver(map[string]string{"public.test.": "203.0.113.1"})
	script := "nslookup public.test 203.0.113.53;"
	for _, host := range []string{"public.test", "pinned.test", "host.quoll.internal", "203.0.113.1", "10.99.0.1", sealed.OwnAddress, "198.19.255.1"} {
		script += fetch(host, witness.Port) + ";"
	}
	r := u.quoll("run", "--resolve", "pinned.test=127.0.0.1", "--", "sh", "-c", script+"echo done")
	assert.Contains(t, r.stdout, "done")
	assert.Zero(t, witness.Connections())
	assert.Empty(t, asked())
	assert.Contains(t, r.stderr, "blocked public.test; to allow it, add --allow public.test\n")
	assert.Contains(t, r.stderr, fmt.Sprintf("add --allow 203.0.113.1:%d\n", witness.Port))
}

func TestGrants(t *testing.T) {
	u := newUser(t)
	open, shut := u.serve("0.0.0.0", mock.Say("reached")), u.serve("0.0.0.0", mock.Say("reached"))
	asked := u.resolver(map[string]string{
		"public.test.": "203.0.113.1", "same-address.test.": "203.0.113.1", "a.wild.test.": "203.0.113.2",
		"private.wild.test.": "10.99.0.1", "loopback.wild.test.": "127.0.0.1", "own.wild.test.": sealed.OwnAddress,
		"granted-range.wild.test.": "10.99.7.1",
	})
	const size = 8 << 20
	download := u.serve("127.0.0.1", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.Copy(w, noise(size)) }))
	hasher, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer hasher.Close()
	hasherPort := netip.MustParseAddrPort(hasher.Addr().String()).Port()

	flags := []string{"--resolve", "pinned.test=127.0.0.1", "--resolve", fmt.Sprintf("curl.test:%d:10.99.0.9", open.Port), "--resolve", "six.test=::1"}
	for _, host := range []string{"public.test", "*.wild.test", "pinned.test", "curl.test", "203.0.113.7", "10.99.7.0/24", "host"} {
		flags = append(flags, "--allow", fmt.Sprint(host, ":", open.Port))
	}
	for _, port := range []int{download.Port, int(hasherPort), 1} {
		flags = append(flags, "--allow", fmt.Sprint("host:", port))
	}
	u.boot(flags...)

	u.run("what is granted is reached", func(u *user) {
		for _, host := range []string{
			"public.test", "PUBLIC.test.", "a.wild.test", "granted-range.wild.test", "pinned.test", "curl.test",
			"203.0.113.7", "10.99.7.3", "host.quoll.internal",
		} {
			before := open.Connections()
			assert.Equal(u, "reached", u.try(fetch(host, open.Port)).stdout, host)
			assert.Equal(u, before+1, open.Connections(), host)
		}
		assert.Contains(u, u.journalled(control.EventConnect), control.Event{Kind: control.EventConnect, Target: fmt.Sprint("public.test:", open.Port)})
	})
	u.run("nothing else is", func(u *user) {
		before := open.Connections()
		for _, host := range []string{
			"same-address.test", "wild.test", "evilwild.test", "six.test", "203.0.113.1", "10.99.8.1", "198.18.0.1",
			"private.wild.test", "loopback.wild.test", "own.wild.test",
		} {
			assert.NotZero(u, u.try(fetch(host, open.Port)).status, host)
		}
		for _, host := range []string{"public.test", "pinned.test", "203.0.113.7", "host.quoll.internal"} {
			assert.NotZero(u, u.try(fetch(host, shut.Port)).status, host)
		}
		assert.Equal(u, before, open.Connections())
		assert.Zero(u, shut.Connections())
		assert.Contains(u, asked(), "public.test.")
		assert.NotContains(u, asked(), "same-address.test.")
		denials := u.journalled(control.EventDeny)
		assert.Contains(u, denials, control.Event{Kind: control.EventDeny, Target: "same-address.test", Reason: control.ReasonNoGrant})
		assert.Contains(u, denials, control.Event{Kind: control.EventDeny, Target: fmt.Sprint("public.test:", shut.Port), Reason: control.ReasonNoGrant})
	})
	u.run("a closed port refuses at connect", func(u *user) {
		assert.Contains(u, u.try(fetch("host.quoll.internal", 1)).stderr, "Connection refused")
	})
	u.run("a download arrives whole", func(u *user) {
		sum := sha256.New()
		_, _ = io.Copy(sum, noise(size))
		assert.Contains(u, u.sh(fetch("host.quoll.internal", download.Port)+" | sha256sum"), fmt.Sprintf("%x", sum.Sum(nil)))
	})
	u.run("an answer after a half close arrives", func(u *user) {
		go func() {
			if conn, err := hasher.Accept(); err == nil {
				defer conn.Close()
				sum := sha256.New()
				_, _ = io.Copy(sum, conn)
				time.Sleep(2 * time.Second)
				fmt.Fprintf(conn, "%x", sum.Sum(nil))
			}
		}()
		assert.Equal(u, fmt.Sprintf("%x", sha256.Sum256(make([]byte, 1<<20))), u.sh(fmt.Sprint("head -c 1048576 /dev/zero | nc host.quoll.internal ", hasherPort)))
	})
}
