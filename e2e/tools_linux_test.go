package e2e

import (
	"crypto/ed25519"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"quoll/internal/audit"
)

// sshServer lets anyone in, and answers any command with the hash of its input.
func (u *user) sshServer() (port uint16) {
	_, private, _ := ed25519.GenerateKey(nil)
	key, err := ssh.NewSignerFromKey(private)
	require.NoError(u, err)
	config := &ssh.ServerConfig{NoClientAuth: true}
	config.AddHostKey(key)
	return u.listen(func(conn net.Conn) {
		_, offers, global, err := ssh.NewServerConn(conn, config)
		if err != nil {
			return
		}
		go ssh.DiscardRequests(global)
		for offer := range offers {
			channel, requests, _ := offer.Accept()
			for request := range requests {
				_ = request.Reply(request.Type == "exec", nil)
				if request.Type == "exec" {
					sum := sha256.New()
					_, _ = io.Copy(sum, channel)
					fmt.Fprintf(channel, "%x", sum.Sum(nil))
					_, _ = channel.SendRequest("exit-status", false, make([]byte, 4))
					_ = channel.Close()
				}
			}
		}
	})
}

// makePackages fills mirror/ with an apt repository and an npm registry, of one package each.
func (u *user) makePackages() {
	const control = "Package: decoy\nVersion: 1\nArchitecture: all\n" +
		"Maintainer: Nobody <nobody@example.test>\nDescription: decoy\n"
	u.write("deb/DEBIAN/control", control)
	u.write("deb/usr/share/decoy", "from apt")
	u.write("package/package.json", `{"name": "decoy", "version": "1.0.0"}`)
	u.write("package/index.js", `console.log("from npm")`)
	u.write("mirror/decoy", `{"name": "decoy", "dist-tags": {"latest": "1.0.0"},
		"versions": {"1.0.0": {"name": "decoy", "version": "1.0.0",
			"dist": {"tarball": "https://npm.test/decoy.tgz"}}}}`)
	u.succeed(u.program("sh", "-ec", `dpkg-deb --root-owner-group -b deb mirror/decoy.deb
		tar -czf mirror/decoy.tgz package`))
	deb := u.read("mirror/decoy.deb")
	listing := fmt.Sprintf("Filename: ./decoy.deb\nSize: %d\nSHA256: %x\n", len(deb), sha256.Sum256([]byte(deb)))
	u.write("mirror/Packages", control+listing)
}

func TestUnmodifiedTools(t *testing.T) {
	u := newUser(t)
	image := u.importRuntimes()
	u.makePackages()
	files := http.FileServer(http.Dir(u.path("mirror")))
	plain, secure := u.serve("203.0.113.1:80", files), u.serve("203.0.113.1:443", files, "www.test", "shut.test")
	registry := u.serve("10.99.0.1:443", files, "npm.test")
	git, shell := u.gitServer("open", "repo"), u.sshServer()
	u.resolver(map[string]string{
		"www.test.":  "203.0.113.1",
		"shut.test.": "203.0.113.1",
		"ssh.test.":  "2001:db8::22",
		"npm.test.":  "10.99.0.1",
	})
	u.write("ca.pem", string(secure.CA)+string(registry.CA)+string(git.CA))
	u.write(".npmrc", "registry=https://npm.test/\n")
	u.boot(append(image, "--ca", "ca.pem", "--allow", "www.test", "--allow", "@npm",
		"--allow", fmt.Sprint("ssh.test:", shell),
		"--allow", fmt.Sprint("git.test:", git.Port), "--resolve", "git.test=127.0.0.1")...)

	u.run("curl", func(u *user) {
		for _, args := range []string{"http://", "--http1.1 https://", "--http2 https://"} {
			assert.Equal(u, u.read("mirror/Packages"), u.sh("curl -fsS "+args+"www.test/Packages"), args)
		}
	})
	u.run("curl cannot claim another name at a granted one's address", func(u *user) {
		requests := func() int { return len(plain.Saw("")) + len(secure.Saw("")) }
		before := requests()
		assert.NotZero(u, u.try("curl -sS --connect-to ::www.test: https://shut.test").status)
		assert.Regexp(u, `(?s)^HTTP/1.1 403 .*shut\.test`, u.sh("curl -sSi --connect-to ::www.test: http://shut.test"))
		assert.Contains(u, u.sh("curl -sS http://203.0.113.1"), "--allow 203.0.113.1:80")
		assert.Equal(u, before, requests())
	})
	u.run("git", func(u *user) {
		assert.Equal(u, "from the server",
			u.sh(fmt.Sprintf("git clone -q https://me:open@git.test:%d/repo; cat repo/README", git.Port)))
	})
	u.run("ssh, to a name that has only IPv6", func(u *user) {
		const upload = "head -c 1048576 /dev/zero | ssh -o StrictHostKeyChecking=accept-new -p %d ssh.test hash"
		assert.Equal(u, fmt.Sprintf("%x", sha256.Sum256(make([]byte, 1<<20))), u.sh(fmt.Sprintf(upload, shell)))
	})
	u.run("apt", func(u *user) {
		u.sh(`echo 'deb [trusted=yes] http://www.test ./' >/etc/apt/sources.list
			apt-get update
			apt-get install -y decoy`)
		assert.Equal(u, "from apt", u.sh("cat /usr/share/decoy"))
	})
	u.run("npm, from a private mirror that its preset found", func(u *user) {
		said := u.sh("mkdir /project; cd /project; npm install decoy; node node_modules/decoy")
		assert.True(u, strings.HasSuffix(said, "from npm\n"), said)
	})
	u.run("none of them sent a frame that netd discards", func(u *user) {
		assert.Empty(u, u.journalled(audit.EventDiscard))
	})
}
