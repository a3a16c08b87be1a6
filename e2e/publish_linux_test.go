package e2e

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/testbed/sealed"
)

// answersWithHash reports whether the probe's server answers there, after a half close.
func answersWithHash(address string, size int64) bool {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return false
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(timeout))
	sum := sha256.New()
	if _, err := io.Copy(io.MultiWriter(conn, sum), randomBytes(size)); err != nil {
		return false
	}
	_ = conn.(*net.TCPConn).CloseWrite()
	answer, _ := io.ReadAll(conn)
	return string(answer) == fmt.Sprintf("%x", sum.Sum(nil))
}

func (u *user) requireDatagramEchoed(address string, size int) {
	conn, err := net.Dial("udp", address)
	require.NoError(u, err)
	defer conn.Close()
	text, answer := strings.Repeat("x", size), make([]byte, 1<<16)
	_, _ = io.WriteString(conn, text)
	_ = conn.SetDeadline(time.Now().Add(timeout))
	n, err := conn.Read(answer)
	require.NoError(u, err, address)
	require.Equal(u, text, string(answer[:n]), address)
}

func TestPublishedPorts(t *testing.T) {
	u := newUser(t)
	flags := []string{"-p", "0.0.0.0:9004:8003", "-p", "0:8003", "-p", "9005:8005"}
	for _, port := range []string{"9001:8001", "9002:8002", "9003:8003"} {
		flags = append(flags, "-p", port, "-p", port+"/udp")
	}
	u.bootWithProbe(flags...)
	serve := func(u *user) {
		u.sh(`probe serve 127.0.0.1:8001 [::1]:8002 0.0.0.0:8003 >/tmp/served &
			until grep -qs ready /tmp/served; do sleep 0.1; done`)
	}
	serve(u)

	u.run("wherever the guest listens, it answers at localhost in both families", func(u *user) {
		for _, host := range []string{"127.0.0.1", "[::1]"} {
			for _, port := range []string{":9001", ":9002", ":9003"} {
				assert.True(u, answersWithHash(host+port, 100), host+port)
				u.requireDatagramEchoed(host+port, 100)
			}
		}
	})
	u.run("a large stream and a large datagram arrive whole", func(u *user) {
		assert.True(u, answersWithHash("127.0.0.1:9001", 1<<20))
		u.requireDatagramEchoed("127.0.0.1:9001", 30000)
	})
	u.run("only a port that says so is open beyond loopback", func(u *user) {
		assert.False(u, answersWithHash(sealed.OwnAddress+":9003", 1))
		assert.True(u, answersWithHash(sealed.OwnAddress+":9004", 1))
	})
	u.run("a port with no server is reset", func(u *user) { assert.False(u, answersWithHash("127.0.0.1:9005", 1)) })
	u.run("ports outlast netd, which holds none of them", func(u *user) {
		u.crash("netd")
		assert.True(u, answersWithHash("127.0.0.1:9001", 100))
		u.requireDatagramEchoed("127.0.0.1:9001", 100)
		u.must("policy", "verify", "vm")
		sockets := u.succeed(u.program("ls", "-l", fmt.Sprintf("/proc/%d/fd", u.inspect().Processes["netd"])))
		tables := u.succeed(u.program("cat", "/proc/net/udp", "/proc/net/udp6"))
		inodes := regexp.MustCompile(`(?m)^ *(?:\S+ +){9}(\d+) `).FindAllStringSubmatch(tables, -1)
		require.Len(u, inodes, 6)
		for _, inode := range inodes {
			assert.NotContains(u, sockets, "socket:["+inode[1]+"]")
		}
	})
	u.run("another VM reaches neither this one nor its ports", func(u *user) {
		r := u.quoll("run", "--allow", "public", "--", "sh", "-c",
			`for at in '198.19.255.2 8003' '198.19.255.1 9003' 'host.quoll.internal 9003' \
				'`+sealed.OwnAddress+` 9004'; do nc $at </dev/null; done
				echo done`)
		assert.Equal(u, "done\n", r.stdout)
		assert.Contains(u, r.stderr, "blocked "+sealed.OwnAddress+":9004")
	})
	u.run("a taken port fails before boot, and frees the others", func(u *user) {
		r := u.quoll("run", "-p", "9010:80", "-p", "9001:80", "--", "true")
		assert.Equal(u, 125, r.status)
		assert.Contains(u, r.stderr, "-p 0:80")
		assert.Len(u, otherProcesses(), 6)
		listener, err := net.Listen("tcp", "127.0.0.1:9010")
		require.NoError(u, err)
		require.NoError(u, listener.Close())
	})
	u.run("a port that was picked is printed", func(u *user) {
		u.must("stop", "vm")
		picked := regexp.MustCompile(`published at (localhost:\d+)`).FindStringSubmatch(u.quoll("start", "vm").stderr)
		require.NotNil(u, picked)
		u.sh("rm -f /tmp/served")
		serve(u)
		assert.True(u, answersWithHash(strings.Replace(picked[1], "localhost", "127.0.0.1", 1), 100))
	})
}
