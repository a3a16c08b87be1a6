package e2e

import (
	"crypto/rand"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOpenSSHReachesAVM(t *testing.T) {
	u := newUser(t)
	const usersOwn = "Host *\n  ForwardAgent yes\n  ForwardX11 yes\n  ForwardX11Trusted yes\n"
	u.write("dotfiles/ssh", usersOwn)
	u.hostSh(".", "mkdir .ssh; ln -s ../dotfiles/ssh .ssh/config")
	u.write("work/shared", "")
	u.write("tree/large", strings.Repeat(rand.Text(), 80_000))
	u.write("tree/a/small", "text")
	u.must("create", "vm", "--share", "work:/work", "-w", "/work", "-e", "MINE=set")
	for range 2 {
		u.must("ssh-config", "--install")
	}
	assert.Equal(t, "Include quoll.conf\n"+usersOwn, u.read("dotfiles/ssh"))

	// OpenSSH takes the home directory from the account, and a relative Include from there.
	u.write("config", strings.Replace(u.read(".ssh/config"), "quoll.conf", u.path(".ssh/quoll.conf"), 1))
	config := "-F" + u.path("config")
	ssh := func(u *user, args ...string) *exec.Cmd { return u.program("ssh", append([]string{config}, args...)...) }

	u.run("forwarding stays off under a Host * that turns it on", func(u *user) {
		for _, setting := range []string{"forwardagent", "forwardx11", "forwardx11trusted"} {
			assert.Contains(u, u.succeed(ssh(u, "-G", "vm.quoll")), "\n"+setting+" no\n")
			assert.Contains(u, u.succeed(ssh(u, "-G", "other.test")), "\n"+setting+" yes\n")
		}
	})
	u.run("a stopped VM starts, and a session has the environment of exec", func(u *user) {
		r := u.finish(ssh(u, "vm.quoll", "echo $MINE $PWD; echo problem >&2; exit 3"))
		assert.Equal(u, result{"set /work\n", r.stderr, 3}, r)
		assert.Contains(u, r.stderr, "problem\n")
		assert.Regexp(u, `^/dev/pts/\d+\r\n$`, u.succeed(ssh(u, "-tt", "vm.quoll", "tty")))
		assert.Equal(u, "\n", u.succeed(ssh(u, "-A", "vm.quoll", "echo $SSH_AUTH_SOCK")))
		assert.Contains(u, u.finish(ssh(u, "missing.quoll", "true")).stderr, "missing")
	})
	u.run("scp, sftp and rsync", func(u *user) {
		u.hostSh(".", `scp `+config+` -qr tree vm.quoll:/tmp/scp
			rsync -a -e 'ssh `+config+`' vm.quoll:/tmp/scp/ by-rsync
			rsync -a -e 'ssh `+config+`' by-rsync/ vm.quoll:/tmp/rsync
			echo 'get -r /tmp/rsync back' | sftp `+config+` -qb - vm.quoll`)
		assert.Equal(u, u.fingerprint("tree"), u.fingerprint("back"))
	})
	u.run("a port is forwarded", func(u *user) {
		const serve = "httpd -h /tmp/scp; echo ready; sleep 1000"
		u.background(ssh(u, "-L", "127.0.0.1:8022:localhost:80", "vm.quoll", serve))
		assert.Equal(u, "text", u.succeed(u.program("curl", "-fsS", "http://127.0.0.1:8022/a/small")))
	})
	u.run("quoll's own ssh, shell and restart", func(u *user) {
		u.must("restart", "vm")
		u.must("stop", "vm")
		assert.Equal(u, "shared\n", u.must("ssh", "vm", "--", "ls", "|", "cat"))
		u.write("variables", "FROM=a file\r\n")
		shell := u.inProject("work", "shell", "--env-file", "../variables")
		shell.Stdin = strings.NewReader("echo $FROM")
		assert.Equal(u, "a file\n", u.succeed(shell))
		assert.NotContains(u, u.seenOnTerminal(u.command("ssh", "vm", "--", `printf '\033]52;c;?\a'`)), "52;")
	})
}
