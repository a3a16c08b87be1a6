package e2e

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// withoutPackageManagers returns the user's environment, with only what Quoll needs in its PATH.
func (u *user) withoutPackageManagers() []string {
	require.NoError(u, os.Mkdir(u.path("bin"), 0o700))
	for _, name := range []string{"qemu-system-x86_64", "git"} {
		program, err := exec.LookPath(name)
		require.NoError(u, err)
		require.NoError(u, os.Symlink(program, u.path("bin/"+name)))
	}
	return append(slices.Clip(u.env), "PATH="+u.path("bin"))
}

// importDebianWith stores a Debian image with the files that a script makes.
func (u *user) importDebianWith(name, script string) {
	u.hostSh("image-"+name, script+`
		cp `+filepath.Join(sandbox, "debian.tar")+` ../image.tar
		tar -rf ../image.tar --owner=0 --group=0 .`)
	u.must("image", "import", "image.tar", name)
}

func TestAnImageIsAskedForItsRegistries(t *testing.T) {
	u := newUser(t)
	u.importDebianWith("mine", `mkdir -p etc/apt; for host in apt.example.com 10.99.0.1 localhost:8080 intranet; do
		echo "deb http://$host/debian stable main"; done >etc/apt/sources.list`)
	public := u.serve("203.0.113.1:80", http.NotFoundHandler())
	u.resolver(map[string]string{"apt.example.com.": "203.0.113.1"})

	u.refused("write --allow apt.example.com:80 in its place", "create", "vm", "--image", "mine", "--allow", "@apt")
	assert.Equal(t, "[]\n", u.must("ls", "--json"))

	screen := u.openTerminal(".")
	screen.enter("quoll create first --image mine --allow @apt; echo status $?")
	screen.await(`(?s)says that it fetches from apt.example.com:80\s.*Allow that`)
	screen.enter("y")
	screen.await(`(?s)names 10.99.0.1:80, which is not granted.*status 0`)
	assert.NotContains(t, screen.screen(), "asking the apt")

	u.boot("--image", "mine", "--allow", "@apt")
	settings := decode[struct {
		Settings struct{ Allow, Resolve []string }
	}](u, u.must("inspect", "--json", "vm")).Settings
	assert.Equal(t, []string{"apt.example.com:80"}, settings.Allow)
	assert.Empty(t, settings.Resolve)
	u.try("apt-get update")
	assert.NotZero(t, public.Connections())
}

func TestRealToolsNameTheirRegistries(t *testing.T) {
	u := newUser(t)
	u.must("image", "import", madeWithMicromamba(t, "toolchains.tar"), "toolchains")
	u.env = u.withoutPackageManagers()

	for _, tool := range []struct{ name, hosts string }{
		{"pip", `\S+:443 files\.\S+:443`},
		{"go", `proxy\.\S+:443 sum\.\S+:443`},
		{"cargo", `index\.\S+:443 static\.\S+:443`},
	} {
		r := u.quoll("create", "vm", "--image", "toolchains", "--allow", "@"+tool.name)
		assert.Regexp(t, "the "+tool.name+" of toolchains says that it fetches from "+tool.hosts+
			", and you have not agreed", r.stderr)
	}
}

func TestAMirrorsTokenServesOnlyDownloads(t *testing.T) {
	u := newUser(t)
	const token = "made-up-mirror-token"
	image := u.importRuntimes()
	u.makePackages()
	var methods recorder
	files := http.FileServer(http.Dir(u.path("mirror")))
	mirror := u.serve("10.99.0.1:443", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != token && r.Header.Get("Authorization") != "Bearer "+token {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		methods.add(r.Method + " " + r.URL.Path)
		files.ServeHTTP(w, r)
	}), "npm.test")
	u.resolver(map[string]string{"npm.test.": "10.99.0.1"})
	u.write("ca.pem", string(mirror.CA))
	u.write(".npmrc", "registry=https://npm.test/\n//npm.test/:_authToken="+token+"\n")
	u.write(".config/pip/pip.conf", "[global]\nindex-url = https://npm.test/simple\n")
	u.write(".netrc", "machine npm.test login me password "+token+"\n")
	u.boot(append(image, "--ca", "ca.pem", "--allow", "@npm")...)

	said := u.sh("mkdir /project; cd /project; npm install decoy; node node_modules/decoy")
	assert.True(t, strings.HasSuffix(said, "from npm\n"), said)
	u.must("allow", "vm", "@pip")
	u.try("python -m pip download --disable-pip-version-check absent")
	assert.Contains(t, methods.all(), "GET /simple/absent/")

	assert.Contains(t, u.sh(`curl -sS -X PUT -d x "$PIP_INDEX_URL"`), "only with GET and HEAD")
	assert.NotContains(t, strings.Join(methods.all(), " "), "PUT")
	assert.NotContains(t, u.sh("env; cat $NPM_CONFIG_GLOBALCONFIG")+u.must("inspect", "--json", "vm"), token)

	before := len(mirror.Saw(""))
	u.must("revoke", "vm", "@npm")
	assert.NotZero(t, u.try("curl -sS https://npm.test/decoy").status)
	assert.Len(t, mirror.Saw(""), before)
}
