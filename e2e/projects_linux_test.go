package e2e

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/testbed/mock"
)

// These tests are those of `./task projects`.

// projectInput returns the path of something that e2e/projects.sh has made.
func projectInput(t testing.TB, name string) string {
	path := filepath.Join(sandbox, "projects", name)
	if _, err := os.Stat(path); err != nil && os.Getenv("CI") == "" {
		t.Skip("./task projects makes " + name)
	}
	return path
}

// debianImage returns one of those images, for a registry.
func (u *user) debianImage(name string, config v1.Config, more ...layerEntry) v1.Image {
	files, err := os.ReadFile(projectInput(u, name+".tar"))
	require.NoError(u, err)
	system := static.NewLayer(files, types.OCIUncompressedLayer)
	return u.image("amd64", config, system, u.layer(types.OCILayer, more...))
}

// importEngine spares a test the install of Docker.
func (u *user) importEngine() {
	u.must("image", "import", projectInput(u, "docker.tar"), "quoll-docker")
}

// slowly runs a quoll command that may take many minutes, and must succeed.
func (u *user) slowly(folder string, args ...string) result {
	u.Helper()
	r := u.finish(u.inProject(folder, args...))
	require.Zero(u, r.status, r.stdout+r.stderr)
	return r
}

// serveAs puts the registry behind HTTPS, as registry.test. It returns the flags with which a VM can find and trust it.
func (r registry) serveAs() (_ *mock.Server, flags []string) {
	front := r.serve("127.0.0.2:443", httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: r.address}),
		"registry.test")
	r.write("registry.pem", string(front.CA))
	return front, []string{"--ca", r.path("registry.pem"), "--resolve", "registry.test=127.0.0.2"}
}

func TestProjectsRunTheirTestsUnderARealAgent(t *testing.T) {
	packages := madeWithMicromamba(t, "agents")
	u := newUser(t)
	u.must("image", "import", packages+"/node.tar", "node:22")
	u.write(".npmrc", "registry=http://localhost:4873/\n")
	registry := u.serve("127.0.0.1:4873", mock.NPM(packages, "http://host.quoll.internal:4873/"))
	u.write(".gitconfig", "[user]\nname = Test User\nemail = user@example.test\n")
	u.storeSecret("ANTHROPIC_API_KEY", "made-up-"+rand.Text())
	for i, c := range []struct{ image, user, project, command, passed string }{
		{"python", "dev", "toolz", "python3 -m pytest -q toolz/tests/test_itertoolz.py", `50 passed in`},
		{"go", "root", "uuid", "go test -vet=off ./...", `ok +\\tgithub.com/google/uuid`},
	} {
		u.run(c.image, func(u *user) {
			u.must("image", "import", projectInput(u, c.image+".tar"), c.image)
			u.hostSh(c.project, "cp -r "+projectInput(u, "sources/"+c.project)+`/. .
				git init -q
				git add .
				git commit -qm all`)
			var bodies recorder
			model := mock.Model{Script: "command -v node || echo no-$((1+1))-node; " + c.command, Text: "All done."}
			api := u.serve("127.0.0.1:443", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				body, _ := io.ReadAll(r.Body) // The model answers what there is.
				bodies.add(string(body))
				r.Body = io.NopCloser(bytes.NewReader(body))
				model.ServeHTTP(w, r)
			}), "api.anthropic.com")
			u.write("ca.pem", string(api.CA))
			fetches := len(registry.Saw(""))
			r := u.slowly(c.project, "agent", "claude", "--image", c.image, "-u", c.user, "--cpus", "1",
				"-e", "BASH_DEFAULT_TIMEOUT_MS=600000", "--ca", "../ca.pem", "--resolve", "api.anthropic.com=127.0.0.1",
				"--", "-p", "run the tests")
			assert.Contains(u, r.stdout, "All done.")
			_, toolResult, _ := strings.Cut(strings.Join(bodies.all(), ""), "no-2-node")
			assert.Regexp(u, c.passed, fmt.Sprintf("%.1000s", toolResult))
			assert.Equal(u, i == 0, len(registry.Saw("")) > fetches, "it is installed once")
		})
	}
	u.run("it runs in an image that has no glibc", func(u *user) {
		u.importImage("static", v1.Config{})
		u.write("plain/file", "")
		r := u.slowly("plain", "agent", "claude", "--image", "static", "--cpus", "1", "--", "--version")
		assert.Contains(u, r.stdout, "(Claude Code)")
	})
}

func TestProjectsBuildTheirDockerfiles(t *testing.T) {
	u := newUser(t)
	u.importEngine()
	r := u.registry("made-up-password")
	r.push("go:1", u.debianImage("go", v1.Config{Env: []string{"PATH=/usr/bin", "HOME=/root"}}))
	small := u.image("amd64", v1.Config{Env: []string{"FROM_BASE=kept"}, Shell: []string{"/bin/sh", "-ec"}}, u.shell())
	r.push("small", small)
	digest, err := small.Digest()
	require.NoError(t, err)
	auth := base64.StdEncoding.EncodeToString([]byte("me:" + r.password))
	u.write(".docker/config.json", fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, r.address, auth))
	var granted, other recorder
	grantedURL, grant := u.countingSite(&granted)
	otherURL, otherGrant := u.countingSite(&other)

	u.hostSh("app", "cp -r "+projectInput(u, "sources/uuid")+` source
		mkdir source/cmd
		echo 'package main; import ("fmt"; "github.com/google/uuid")
			func main() { fmt.Println(uuid.Max) }' >source/cmd/main.go
		echo made-up-key >source/.env
		printf '\357\273\277**/.env\r\nDockerfile\r\n' >.dockerignore`)
	build := func(lastLine string) (result, time.Duration) {
		u.write("app/Dockerfile", `# syntax=docker/dockerfile:1
ARG REGISTRY=unset.test
FROM ${REGISTRY}/go:1 AS build
COPY source /source
WORKDIR /source
RUN test ! -e .env && go vet ./... && go build -o /app ./cmd
FROM unused.test/image AS unused
FROM ${REGISTRY}/small@`+digest.String()+`
ARG GREETING
RUN wget -qO- `+grantedURL+`/step; ! wget -qO- `+otherURL+`/step
COPY --from=build /app /bin/app
ENV GREETING=$GREETING
USER app
CMD ["sh", "-c", "app; echo $GREETING $FROM_BASE $(id -u); cat /line; env | grep -c quoll"]
COPY --chmod=644 <<END /line
`+lastLine+"\nEND\n")
		began := time.Now()
		built := u.slowly("app", "image", "build", "-t", "app", "--cpus", "1", "--allow", grant,
			"--build-arg", "REGISTRY="+r.address, "--build-arg", "GREETING=it's $HOME", ".")
		return built, time.Since(began)
	}
	const facts = "ffffffff-ffff-ffff-ffff-ffffffffffff\nit's $HOME kept 1000\n"

	first, firstTime := build("first")
	assert.Contains(t, first.stderr, "RUN test ! -e .env")
	assert.Contains(t, first.stderr, "blocked "+strings.TrimPrefix(otherURL, "http://"), otherGrant)
	assert.Equal(t, facts+"first\n0\n", u.quoll("run", "--image", "app").stdout)
	_, secondTime := build("second")
	assert.Equal(t, facts+"second\n0\n", u.quoll("run", "--image", "app").stdout)
	assert.Equal(t, []string{"/step"}, granted.all(), "the second build takes that step from the cache")
	assert.Empty(t, other.all())
	t.Logf("the builds took %s and %s: %.2f", firstTime, secondTime, secondTime.Seconds()/firstTime.Seconds())

	u.write("app/Broken", "FROM "+r.address+"/small\nRUN echo why-$((1+1)); exit 3")
	failed := u.finish(u.inProject("app", "image", "build", "-t", "app", "--cpus", "1", "-f", "Broken", "."))
	assert.Equal(t, 125, failed.status)
	assert.Contains(t, failed.stderr, "why-2")
	assert.Equal(t, facts+"second\n0\n", u.quoll("run", "--image", "app").stdout, "a failed build changes nothing")
}

func TestProjectsInstallDockerOnce(t *testing.T) {
	u := newUser(t)
	// @apt believes an image only about a public name.
	sources := file("etc/apt/sources.list", "deb [trusted=yes] http://packages.example.com/ ./\n")
	require.NoError(t, tarball.WriteToFile(u.path("debian.tar"), nil, u.debianImage("debian", v1.Config{}, sources)))
	u.must("image", "import", "debian.tar", "debian:13-slim")
	u.resolver(map[string]string{"packages.example.com.": "203.0.113.1"})
	packages := u.serve("203.0.113.1:80", http.FileServer(http.Dir(projectInput(u, "apt"))))
	r := u.slowly("", "run", "--docker", "--cpus", "1", "-u", "nobody", "--", "docker", "info")
	assert.Contains(t, r.stdout, "Storage Driver: overlay2")

	fetches := len(packages.Saw(""))
	u.write("app/Dockerfile", "FROM scratch\nCOPY busybox /bin/sh\nCMD [\"/bin/sh\", \"-c\", \"echo built\"]")
	u.hostSh("app", "cp "+filepath.Join(sandbox, "busybox")+" .")
	u.slowly("app", "image", "build", "-t", "app", "--cpus", "1", ".")
	assert.Equal(t, "built\n", u.must("run", "--image", "app"))
	assert.Len(t, packages.Saw(""), fetches)
}

func TestProjectsRunComposeWithPostgreSQL(t *testing.T) {
	u := newUser(t)
	u.importEngine()
	r := u.registry("")
	r.push("postgres", u.debianImage("postgres", v1.Config{StopSignal: "SIGINT"}, file("start", `#!/bin/sh -e
PATH=$PATH:$(echo /usr/lib/postgresql/*/bin)
mkdir -p /run/postgresql
chown postgres /data /run/postgresql
chmod 700 /data
as_postgres="setpriv --reuid postgres --regid postgres --init-groups"
if [ ! -e /data/PG_VERSION ]; then
	$as_postgres initdb --no-sync --auth=trust /data
	echo 'host all all all trust' >>/data/pg_hba.conf
fi
exec $as_postgres postgres -D /data -h '*'`)))
	front, trustFlags := r.serveAs()
	key := "made-up-" + rand.Text()
	u.storeSecret("API_KEY", key)
	api := u.serve("127.0.0.1:443", mock.Say("hello"), "api.test")
	u.write("api.pem", string(api.CA))
	u.write("shop/compose.yaml", `
services:
  db:
    image: registry.test/postgres
    command: /start
    volumes: [./data:/data]
  web:
    build:
      context: web
      args: [API_KEY]
    command: busybox httpd -f -p 80 -h /site
    environment: [API_KEY]
    ports: ["8080:80"]
    stop_signal: SIGKILL
`)
	u.write("shop/web/Dockerfile", `FROM registry.test/postgres
ARG API_KEY
RUN curl -fsS -H "X-Api-Key: $API_KEY" -H "From: build" https://api.test
COPY --chmod=755 visit /site/cgi-bin/
`)
	u.write("shop/web/visit", `#!/bin/sh
count=$(psql -qtA -h db -U postgres -c 'create table if not exists visits (); insert into visits default values' \
	-c 'select count(*) from visits') || exit
printf '\r\n%s %s' "$(curl -fsS -H "X-Api-Key: $API_KEY" -H 'From: container' https://api.test)" "$count"
`)
	port := u.freePort()
	u.boot(append(trustFlags, "--docker", "--cpus", "1", "--share", "shop:/shop:rw", "-w", "/shop",
		"-p", fmt.Sprint(port, ":8080"),
		"--ca", "api.pem", "--resolve", "api.test=127.0.0.1", "--secret", "API_KEY@api.test")...)

	assert.NotZero(t, u.try("docker pull registry.test/postgres").status)
	assert.Zero(t, front.Connections(), "a pull needs a grant")
	u.must("allow", "vm", "registry.test")
	visit := func() (answer string) {
		u.slowly("", "exec", "vm", "docker", "compose", "up", "--detach")
		u.slowly("", "exec", "vm", "docker", "compose", "exec", "-T", "web", "sh", "-c",
			"for _ in $(seq 60); do pg_isready -qh db && break; sleep 3; done\n"+
				"curl -fsS -H 'From: exec' https://api.test")
		return u.get(port, "/cgi-bin/visit")
	}
	assert.Equal(t, "hello 1", visit())
	assert.Equal(t, []string{"build", "exec", "container"}, api.Saw("From"))
	assert.Equal(t, []string{key, "", key}, api.Saw("X-Api-Key"))
	assert.FileExists(t, u.path("shop/data/postmaster.pid"))

	u.must("stop", "vm")
	assert.NoFileExists(t, u.path("shop/data/postmaster.pid"), "PostgreSQL removes that when it stops in good order")
	u.must("start", "vm")
	assert.Equal(t, "hello 2", visit())

	u.must("update", "vm", "--docker=false")
	u.must("restart", "vm")
	assert.Empty(t, u.try("command -v docker; ls /usr/local/bin").stdout)
}

func TestProjectsBootSystemd(t *testing.T) {
	u := newUser(t)
	image := u.registry("").push("systemd", u.debianImage("systemd", v1.Config{},
		layerEntry{tar.Header{Name: "etc/systemd/system/note.service", Mode: 0o644}, `[Unit]
RequiresMountsFor=/out
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStop=/bin/sh -c 'sleep 1; echo stopped >>/out/note'
[Install]
WantedBy=multi-user.target`}))
	u.write("out/note", "")
	u.boot("--image", image, "--cpus", "1", "--share", "out:/out:rw", "--", "/sbin/init")
	const state = "until [ -S /run/systemd/private ]; do sleep 0.2; done; systemctl is-system-running --wait"
	assert.Equal(t, "running\n", u.sh(state+"; systemctl enable --quiet --now note"))
	u.must("stop", "vm")
	assert.Equal(t, "stopped\n", u.read("out/note"))
	assert.Contains(t, u.must("logs", "--console", "vm"), "System Halt")

	u.must("start", "vm")
	assert.Equal(t, "running\n", u.sh(state))
	u.try("systemctl poweroff")
	u.eventually("it has stopped", func() bool { return u.inspect().State == "stopped" })
	assert.Equal(t, "its command exited with status 0", u.inspect().Reason)
	assert.Equal(t, "stopped\nstopped\n", u.read("out/note"))
}

// pushFeature publishes a dev container's feature, as its specification says.
func (r registry) pushFeature(tag, manifest, script string) {
	files := r.layer("application/vnd.devcontainers.layer.v1+tar",
		file("devcontainer-feature.json", manifest), file("install.sh", script))
	blank := mutate.MediaType(empty.Image, types.OCIManifestSchema1)
	artifact, err := mutate.AppendLayers(mutate.ConfigMediaType(blank, "application/vnd.devcontainers"), files)
	require.NoError(r, err)
	r.push(tag, artifact)
}

// allowFeatures stores what stands in for node:22, and serves the reference implementation.
func (u *user) allowFeatures() {
	u.must("image", "import", madeWithMicromamba(u, "agents")+"/node.tar", "node:22")
	u.write(".npmrc", "registry=http://localhost:4873/\n")
	u.serve("127.0.0.1:4873", mock.NPM(projectInput(u, "npm"), "http://host.quoll.internal:4873/"))
}

func TestProjectsBuildTheirDevContainers(t *testing.T) {
	u := newUser(t)
	u.importEngine()
	u.allowFeatures()
	r := u.registry("")
	base := r.push("python", u.debianImage("python", v1.Config{}))
	r.pushFeature("features/greet:1", `{"id": "greet", "version": "1.0.0", "containerEnv": {"GREETER": "yes"},
		"options": {"word": {"type": "string", "default": "unset"}}, "postCreateCommand": "echo feature >>~/log",
		"mounts": [{"source": "/", "target": "/host", "type": "bind"}]}`,
		"#!/bin/sh\necho \"$WORD $_REMOTE_USER\" >>/features")
	_, trustFlags := r.serveAs()
	u.write("project/.devcontainer/devcontainer.json", `{
		"build": {"dockerfile": "Dockerfile", "context": "..", "args": {"BASE": "`+base+`"}},
		"features": {
			"registry.test/features/greet:1": {"word": "hello"}, "./own": {}, "registry.test/docker-in-docker:2": {}
		},
		"overrideFeatureInstallOrder": ["registry.test/features/greet:1"],
		"remoteUser": "dev",
		"postCreateCommand": "echo project >>~/log"
	}`)
	u.write("project/.devcontainer/Dockerfile", "ARG BASE\nFROM $BASE\nCOPY . /copied\n")
	u.write("project/.devcontainer/own/devcontainer-feature.json", `{"id": "own", "version": "1.0.0"}`)
	u.write("project/.devcontainer/own/install.sh", "#!/bin/sh\necho own >>/features")
	u.write("project/quoll.toml", "devcontainer = true\nsetup-allow = ['registry.test']\nhide = ['diary']\n")
	u.hostSh("project", `echo notes >.gitignore
		git init -q
		git add .
		git -c user.name=T -c user.email=t@example.test commit -qm first
		touch notes diary .env untracked`)
	u.succeed(u.inProject("project", "trust", "--yes"))

	const look = `cat /features ~/log; echo $GREETER $USER $PWD; ls -A /copied; docker ps -q; ! test -e /host`
	const facts = "hello dev\nown\nfeature\nproject\nyes dev /workspaces/project\n" +
		".devcontainer\n.gitignore\nquoll.toml\nuntracked\n"
	agent := func() result {
		return u.slowly("project", slices.Concat([]string{"agent", "shell", "--cpus", "1"}, trustFlags,
			[]string{"--", "-c", look})...)
	}
	first := agent()
	assert.Equal(t, facts, first.stdout)
	assert.Contains(t, first.stderr, "mounts: ")
	second := agent()
	assert.Equal(t, facts, second.stdout)
	assert.NotContains(t, second.stderr, "building")

	u.write("project/.devcontainer/Dockerfile", "FROM "+r.address+"/private\n")
	assert.Regexp(t, `(?s)\+ image \S+/private.*quoll trust`, u.finish(u.agent("true")).stderr)
}
