package e2e

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/testbed/mock"
	"quoll/internal/testbed/sealed"
)

func TestDNS(t *testing.T) {
	u := newUser(t)
	server := u.serve("0.0.0.0", mock.Say("reached"))
	var mu sync.Mutex
	var atOnce, most int
	count := func(change int) {
		mu.Lock()
		defer mu.Unlock()
		atOnce += change
		most = max(most, atOnce)
	}
	u.resolverAt(sealed.Resolver, func(name string) string {
		if !strings.HasSuffix(name, ".slow.test.") {
			return ""
		}
		count(1)
		defer count(-1)
		time.Sleep(500 * time.Millisecond)
		return "203.0.113.1"
	})
	u.bootWithProbe("--allow", "*.slow.test", "--allow", fmt.Sprint("*.corp.test:", server.Port))
	netd := u.inspect().Processes["netd"]

	u.run("a flood is bounded, answered, and leaves nothing open", func(u *user) {
		base := u.descriptors(netd)
		var answered, refused int
		_, err := fmt.Sscan(u.sh("probe queries 2000 slow.test"), &answered, &refused)
		require.NoError(u, err)
		assert.Equal(u, 2000, answered+refused)
		assert.GreaterOrEqual(u, answered, 16)
		assert.NotZero(u, refused)
		count(0)
		assert.LessOrEqual(u, most, 16)
		assert.Greater(u, most, 1)
		u.eventually("netd's descriptors are as they were", func() bool { return u.descriptors(netd) == base })
	})
	reaches := func(host string) func() bool {
		return func() bool { return u.try(fetch(host, server.Port)).stdout == "reached" }
	}
	u.run("a new resolver is followed, and leads to nothing private without a grant", func(u *user) {
		addresses := map[string]string{"www.corp.test.": "203.0.113.1", "wiki.corp.test.": "10.99.0.1"}
		asked := u.resolverAt("10.99.0.53", func(name string) string { return addresses[name] })
		assert.False(u, reaches("www.corp.test")())
		u.setEtc("resolv.conf", "nameserver 10.99.0.53\n")
		u.eventually("the new resolver's name works", reaches("www.corp.test"))

		before := server.Connections()
		assert.False(u, reaches("wiki.corp.test")())
		assert.Contains(u, asked(), "wiki.corp.test.")
		assert.Equal(u, before, server.Connections())
		u.must("allow", "vm", fmt.Sprint("10.99.0.1:", server.Port))
		assert.True(u, reaches("wiki.corp.test")())
	})
	u.run("the hosts file is followed", func(u *user) {
		assert.False(u, reaches("listed.corp.test")())
		u.setEtc("hosts", "203.0.113.1 listed.corp.test\n")
		u.eventually("the listed name works", reaches("listed.corp.test"))
	})
}
