package e2e

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quoll/internal/testbed/mock"
	"quoll/internal/testbed/sealed"
)

var releasedArchive = flag.String("write-released", "",
	"have TestWriteReleasedState write its archive to this absolute path")

// These are stored in the archives, so they can never change.
const (
	releasedHome   = sealed.FixedDirectory + "/user"
	releasedSecret = "made-up-released-key"
	releasedOrigin = "api.test:8443"
	releasedMock   = "127.0.0.1:8443"
)

// releasedFlags give a VM its shell, and the size for which other tests have made a template.
var releasedFlags = []string{
	"--image", "tiny", "--cpus", "1", "--memory", "256M", "--disk", "16M", "--share", releasedHome + "/tools:/tools",
}

// newReleasedUser returns a user whose home is releasedHome. The guests' programs are in its directory tools,
// which no archive holds.
func newReleasedUser(t *testing.T) *user {
	t.Helper()
	// This is registered first so that it runs after newUser's checks.
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(releasedHome)) })
	u := newUser(t)
	u.home = releasedHome
	u.env = append(u.env, "HOME="+releasedHome)
	u.shareTemplates()
	if *hypervisor != "" {
		u.setHypervisor(*hypervisor)
	}
	require.NoError(t, os.Mkdir(u.path("tools"), 0o755))
	u.succeed(u.program("cp", filepath.Join(sandbox, "busybox"), filepath.Join(sandbox, "probe"), "tools"))
	return u
}

// serveReleasedOrigin has the host trust the mock. With --ca, a record would hold a certificate that expires.
func (u *user) serveReleasedOrigin() *mock.Server {
	api := u.serve(releasedMock, mock.Say(""), "api.test")
	roots := filepath.Join(u.TempDir(), "roots.pem")
	require.NoError(u, os.WriteFile(roots, api.CA, 0o644))
	u.env = append(u.env, "SSL_CERT_FILE="+roots)
	return api
}

// TestWriteReleasedState writes an archive for TestReleasedStateOpensWhole, with the installation in .build/prefix.
// To add a release, put its installation there and run:
//
//	go test -count=1 -run TestWriteReleasedState ./e2e -write-released /tmp/released-COMMIT.tar.gz
//
// Then copy the archive to testdata, which the sealed user may be unable to write. Its journals hold the host's name.
func TestWriteReleasedState(t *testing.T) {
	if *releasedArchive == "" {
		t.Skip("needs -write-released")
	}
	u := newReleasedUser(t)
	u.writeReleasedImage()
	u.writeReleasedVMs()
	u.writeReleasedReview()
	u.writeReleasedAgents()
	u.eventually("no process", func() bool { return len(otherProcesses()) == 0 })
	u.succeed(u.program("tar", "--create", "--gzip", "--sparse", "--sort=name", "--numeric-owner",
		"--file", *releasedArchive,
		"--exclude=./tools", "--exclude=./"+templates, "--exclude=./.config/quoll/settings.toml", "."))
}

// writeReleasedImage imports an image that holds no program, so an archive has no third party's code.
func (u *user) writeReleasedImage() {
	cmd := u.program("sh", "-ec", `mkdir root root/bin root/tools
		ln -s /tools/busybox root/bin/sh
		echo from the image >root/marker
		tar --create --owner=0 --group=0 --file tiny.tar --directory root .`)
	cmd.Dir = u.TempDir()
	u.succeed(cmd)
	u.must("image", "import", filepath.Join(cmd.Dir, "tiny.tar"), "tiny")
}

func (u *user) writeReleasedVMs() {
	create := func(name string, flags ...string) {
		u.must(slices.Concat([]string{"create", name}, releasedFlags, flags)...)
	}
	runScript := func(name, script string) {
		u.must("start", name)
		u.must("exec", name, "sh", "-ec", script)
		u.must("stop", name)
	}

	u.serveReleasedOrigin()
	set := u.command("secret", "set", "KEY", "--store", "file")
	set.Stdin = strings.NewReader(releasedSecret)
	u.succeed(set)
	create("v1", "--secret", "KEY@"+releasedOrigin, "--resolve", "api.test=127.0.0.1", "-e", "GREETING=hello")
	runScript("v1", `echo disk of v1 >/file; chmod 640 /file; chown 12:34 /file; ln -s file /link; rm /marker
		echo $KEY >/placeholder; /tools/probe get https://`+releasedOrigin+`/released`)

	u.write("work/shared.txt", "from the host\n")
	u.write("work/cache/host.txt", "never seen by a guest\n")
	u.write("work/sub/.keep", "")
	const makePrivate = "mkdir -p /work/cache /work/sub/cache/deep; "
	create("v2", "--share", "work:/work:rw", "--private", "cache")
	runScript("v2", makePrivate+`echo older disk >/file
		echo older private >/work/cache/file
		echo nested in v2 >/work/sub/cache/deep/file`)
	u.must("snapshot", "create", "v2", "older")
	runScript("v2", "echo disk of v2 >/file; echo private to v2 >/work/cache/file; touch /newer")

	u.must("volume", "create", "data", "--size", "16M")
	create("v3", "--share", "work:/work:rw", "--private", "cache", "--volume", "data:/data")
	runScript("v3", makePrivate+`echo disk of v3 >/file
		echo private to v3 >/work/cache/file
		echo nested in v3 >/work/sub/cache/deep/file
		echo in the volume >/data/file`)

	create("job", "--", "sh", "-c", "echo old output; echo old error >&2")
	u.must("start", "job")
	u.eventually("job has stopped", func() bool {
		return decode[vmStatus](u, u.must("inspect", "--json", "job")).State == "stopped"
	})
}

func (u *user) writeReleasedReview() {
	for _, name := range []string{"modified.txt", "deleted.txt", "untouched.txt"} {
		u.write("docs/"+name, "before\n")
	}
	const script = "cd /docs; mkdir new; echo added >new/added.txt; echo after >modified.txt; rm deleted.txt"
	run := []string{"run", "--name", "gone", "--share", "docs:/docs:review"}
	u.must(slices.Concat(run, releasedFlags, []string{"--", "sh", "-ec", script})...)
}

func (u *user) writeReleasedAgents() {
	u.write(".config/quoll/agents.toml", `[agent.shell]
base = "tiny"
run = 'exec sh -ec "$1"'
credentials = ["KEY@`+releasedOrigin+`"]
private = ["node_modules"]
`)
	create := func(project string, flags ...string) {
		u.write(project+"/notes.txt", "committed\n")
		u.write(project+"/quoll.toml", "hide = [\".env\"]\nallow = [\"www.test\"]\n")
		// The empty template leaves out git's sample hooks.
		git := u.program("sh", "-ec", `git init -q --template= -b main
			git add .
			git -c user.name=T -c user.email=t@example.test commit -qm first`)
		git.Dir = u.path(project)
		u.succeed(git)
		u.write(project+"/.env", "hidden\n")
		u.succeed(u.inProject(project, "trust", "--yes"))
		script := "echo disk of " + project + ` >/history
			mkdir node_modules
			echo private to ` + project + ` >node_modules/file
			echo released >>notes.txt`
		args := slices.Concat([]string{"agent", "shell"}, releasedFlags, flags, []string{"--", script})
		u.succeed(u.inProject(project, args...))
	}
	create("live")
	create("reviewed", "--review")
}
