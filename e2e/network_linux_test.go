package e2e

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"quoll/internal/audit"
	"quoll/internal/testbed/mock"
	"quoll/internal/testbed/sealed"
)

func fetch(host string, port int) string { return fmt.Sprintf("wget -qO- http://%s:%d", host, port) }

func TestNothingIsReachableByDefault(t *testing.T) {
	u := newUser(t)
	witness := u.serve("0.0.0.0", mock.Say("reached"))
	asked := u.resolver(map[string]string{"public.test.": "203.0.113.1"})
	script := "nslookup public.test 203.0.113.53;"
	destinations := []string{
		"public.test", "pinned.test", "host.quoll.internal", "203.0.113.1", "10.99.0.1", sealed.OwnAddress,
		"198.19.255.1",
	}
	for _, host := range destinations {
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
	download := u.serve("127.0.0.1", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.Copy(w, randomBytes(size))
	}))
	hasherPort := u.listen(func(conn net.Conn) {
		sum := sha256.New()
		_, _ = io.Copy(sum, conn)
		time.Sleep(2 * time.Second)
		fmt.Fprintf(conn, "%x", sum.Sum(nil))
	})

	flags := []string{
		"--resolve", "pinned.test=127.0.0.1", "--resolve", fmt.Sprintf("curl.test:%d:10.99.0.9", open.Port),
		"--resolve", "six.test=::1",
	}
	granted := []string{"public.test", "*.wild.test", "pinned.test", "curl.test", "203.0.113.7", "10.99.7.0/24", "host"}
	for _, host := range granted {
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
		assert.Contains(u, u.journalled(audit.EventConnect), audit.Event{
			Kind:   audit.EventConnect,
			Target: fmt.Sprint("public.test:", open.Port),
		})
	})
	u.run("nothing else is", func(u *user) {
		before := open.Connections()
		for _, host := range []string{
			"same-address.test", "wild.test", "evilwild.test", "six.test", "203.0.113.1", "10.99.8.1",
			"198.18.0.1", "28.254.0.1",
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
		denials := u.journalled(audit.EventDeny)
		assert.Contains(u, denials, audit.Event{
			Kind:   audit.EventDeny,
			Target: "same-address.test",
			Reason: audit.ReasonNoGrant,
		})
		assert.Contains(u, denials, audit.Event{
			Kind:   audit.EventDeny,
			Target: fmt.Sprint("public.test:", shut.Port),
			Reason: audit.ReasonNoGrant,
		})
	})
	u.run("a closed port refuses at connect", func(u *user) {
		assert.Contains(u, u.try(fetch("host.quoll.internal", 1)).stderr, "Connection refused")
	})
	u.run("a download arrives whole", func(u *user) {
		sum := sha256.New()
		_, _ = io.Copy(sum, randomBytes(size))
		assert.Contains(u, u.sh(fetch("host.quoll.internal", download.Port)+" | sha256sum"),
			fmt.Sprintf("%x", sum.Sum(nil)))
	})
	u.run("an answer after a half close arrives", func(u *user) {
		assert.Equal(u, fmt.Sprintf("%x", sha256.Sum256(make([]byte, 1<<20))),
			u.sh(fmt.Sprint("head -c 1048576 /dev/zero | nc host.quoll.internal ", hasherPort)))
	})
}

func TestDatagramsIPv6AndFrames(t *testing.T) {
	u := newUser(t)
	web := u.serve("::", mock.Say("reached"))
	port, four := u.echoDatagrams("203.0.113.1:0")
	_, six := u.echoDatagrams(fmt.Sprint("[2001:db8::7]:", port))
	_, shut := u.echoDatagrams(fmt.Sprint("203.0.113.2:", port))
	_, dhcp := u.echoDatagrams("203.0.113.1:68")
	var accepted atomic.Int32
	closer := u.listen(func(conn net.Conn) {
		accepted.Add(1)
		echo(conn)
	})
	u.resolver(map[string]string{"four.test.": "203.0.113.1", "six.test.": "2001:db8::7", "tcp.test.": "203.0.113.2"})
	flags := []string{
		"--allow", fmt.Sprint("[2001:db8::7]:", web.Port), "--allow", fmt.Sprint("tcp.test:", port),
		"--allow", fmt.Sprint("host:", closer), "--allow", "203.0.113.1:68/udp",
	}
	granted := []string{"four.test", "six.test", "203.0.113.1", "[2001:db8::7]"}
	for _, host := range granted {
		flags = append(flags, "--allow", fmt.Sprint(host, ":", port, "/udp"))
	}
	u.bootWithProbe(flags...)

	u.run("TCP to an IPv6 address", func(u *user) {
		assert.Equal(u, "reached", u.sh(fetch("[2001:db8::7]", web.Port)))
		assert.Contains(u, u.try(fetch("[2001:db8::8]", web.Port)).stderr, "refused")
		assert.Equal(u, 1, web.Connections())
	})
	u.run("UDP goes where it is granted, and fails at once elsewhere", func(u *user) {
		for _, host := range granted {
			assert.Equal(u, host, u.sh(fmt.Sprintf("probe udp '%s:%d' '%[1]s'", host, port)))
		}
		for _, host := range []string{"tcp.test", "203.0.113.2"} {
			assert.Contains(u, u.try(fmt.Sprintf("probe udp %s:%d text", host, port)).stderr, "refused")
		}
		assert.Equal(u, []string{"six.test", "[2001:db8::7]"}, six.all())
		assert.Empty(u, shut.all())
	})
	u.run("forged frames are discarded and counted", func(u *user) {
		before := len(four.all())
		u.sh(fmt.Sprint("probe forge 203.0.113.1:", port))
		var counted []string
		u.eventually("all are counted", func() bool {
			counted = nil
			for _, event := range u.journalled(audit.EventDiscard) {
				counted = append(counted, slices.Repeat([]string{event.Reason}, int(event.Count))...)
			}
			return len(counted) >= 6 && len(four.all()) > before
		})
		reasons := []string{
			"forged source", "forged source", "fragment", "DHCP", "router advertisement", "unknown protocol",
		}
		assert.ElementsMatch(u, reasons, counted)
		assert.Equal(u, []string{"honest"}, four.all()[before:])
		assert.Empty(u, dhcp.all())
	})
	u.run("5,000 connections leave nothing open", func(u *user) {
		netd := u.inspect().Processes["netd"]
		base := u.descriptors(netd)
		u.sh(fmt.Sprint("probe connections 5000 host.quoll.internal:", closer))
		assert.EqualValues(u, 5000, accepted.Load())
		u.eventually("netd's descriptors are as they were", func() bool { return u.descriptors(netd) <= base })
	})
}
