package e2e

import (
	"archive/tar"
	"fmt"
	"net/http/httputil"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestImageLayers(t *testing.T) {
	u := newUser(t)
	owned := func(name string, mode int64, uid int) layerEntry {
		return layerEntry{tar.Header{Name: name, Mode: mode, Uid: uid, Gid: uid + 1}, ""}
	}
	large := strings.Repeat("large", 400)
	// CAP_DAC_OVERRIDE, permitted and effective.
	capable := layerEntry{tar.Header{Name: "opt/cat", Mode: 0o755, PAXRecords: map[string]string{
		"SCHILY.xattr.security.capability": "\x01\x00\x00\x02\x02" + strings.Repeat("\x00", 15),
		"SCHILY.xattr.user.small":          "small",
		"SCHILY.xattr.user.large":          large,
	}}, u.busybox()}
	ref := u.registry("").push("layers:1", u.image("amd64", v1.Config{}, u.shell(),
		u.layer(types.OCILayerZStd, file("w/gone", ""), file("w/kept", ""), file("w/before/old", ""),
			file("w/after/old", ""), file("w/again/old", ""), capable),
		u.layer(types.OCIUncompressedLayer, file("w/.wh.gone", ""), file("w/before/.wh..wh..opq", ""),
			file("w/before/new", ""),
			file("w/after/new", ""), file("w/after/.wh..wh..opq", ""), file("w/.wh.again", "")),
		u.layer(types.OCILayer, file("w/again/new", ""), owned("m/ro/", 0o555, 5), owned("m/ro/none", 0, 7),
			owned("m/setuid", 0o4111, 100000),
			owned("m/Case", 0o644, 1), owned("m/case", 0o600, 2), layerEntry{tar.Header{Name: "shut"}, "inside"}),
	))
	u.bootWithProbe("--image", ref)

	assert.Equal(t, "/w/after/new\n/w/again/new\n/w/before/new\n/w/kept\n", u.sh("find /w ! -type d | sort"))
	assert.Equal(t, "Case 644 1:2\ncase 600 2:3\nro 555 5:6\nsetuid 4111 100000:100001\nro/none 0 7:8\n",
		u.sh("cd /m; stat -c '%n %a %u:%g' * ro/*"))
	assert.Equal(t, "small"+large, u.sh("probe xattr /opt/cat user.small; probe xattr /opt/cat user.large"))
	assert.Equal(t, "inside", u.must("exec", "-u", "app", "vm", "/opt/cat", "/shut"))
	assert.NotZero(t, u.quoll("exec", "-u", "app", "vm", "sh", "-c", "cat /shut").status)

	u.run("commit keeps all of it, from a VM that runs and from one that does not", func(u *user) {
		u.sh("echo running >/note; rm /w/kept; ln /note /link; echo x >/run/passing")
		u.must("image", "commit", "vm", "first")
		u.sh("echo stopped >>/link")
		u.must("stop", "vm")
		u.must("image", "commit", "vm", "second")
		assert.Equal(u, "it was stopped", u.inspect().Reason)
		const look = `cat /note
			ls /w
			stat -c '%h' /note
			stat -c '%a %u' /m/setuid
			/opt/cat /shut
			ls /run/passing || true`
		const rest = "after\nagain\nbefore\n2\n4111 100000\ninside"
		assert.Equal(u, "running\n"+rest, u.must("run", "--image", "first", "-u", "app", "--", "sh", "-c", look))
		assert.Equal(u, "running\nstopped\n"+rest,
			u.must("run", "--image", "second", "-u", "app", "--", "sh", "-c", look))
	})
}

func TestImageConfigMeansWhatItDoesInDocker(t *testing.T) {
	u := newUser(t)
	r := u.registry("")
	const facts = `$(id -u):$(id -g) $(id -G) $HOME $PATH $PWD $WORD`
	const usual = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	show := file("bin/show", "#!/bin/sh\necho \"[$*] "+facts+"\"")
	for i, c := range []struct {
		config     v1.Config
		flags      []string
		args, rest string
	}{
		{
			config: v1.Config{
				Entrypoint: []string{"show", "a"}, Cmd: []string{"b"},
				User: "app", WorkingDir: "/made/here", Env: []string{"PATH=/bin", "WORD=image"},
			},
			args: "a b",
			rest: "1000:1001 1001 50 /home/app /bin /made/here image",
		},
		{
			config: v1.Config{
				Entrypoint: []string{"show", "a"}, Cmd: []string{"b"}, User: "1000", Env: []string{"WORD=image"},
			},
			flags: []string{"-e", "WORD=flag", "--", "c"},
			args:  "a c",
			rest:  "1000:1001 1001 50 /home/app " + usual + " / flag",
		},
		{
			config: v1.Config{Cmd: []string{"show", "b"}, User: "1000:7", WorkingDir: "/etc"},
			args:   "b",
			rest:   "1000:7 7 /home/app " + usual + " /etc ",
		},
		{
			config: v1.Config{Entrypoint: []string{"false"}, Cmd: []string{"b"}, User: "4242"},
			flags:  []string{"--entrypoint", "show"},
			rest:   "4242:0 0 / " + usual + " / ",
		},
	} {
		u.run(fmt.Sprint(i), func(u *user) {
			image := u.image("amd64", c.config, u.shell(), u.layer(types.OCILayer, show))
			flags := append([]string{"--image", r.push(fmt.Sprint("config:", i), image)}, c.flags...)
			assert.Equal(u, "["+c.args+"] "+c.rest+"\n", u.must(append([]string{"run"}, flags...)...))
			// With no command and no entrypoint of its own, a kept VM waits.
			isCommand := func(flag string) bool {
				return slices.Contains([]string{"--", "c", "--entrypoint", "show"}, flag)
			}
			u.boot(slices.DeleteFunc(flags, isCommand)...)
			assert.Equal(u, "[x] "+c.rest+"\n", u.must("exec", "vm", "show", "x"))
			u.must("rm", "-f", "vm")
		})
	}
}

func TestPulling(t *testing.T) {
	u := newUser(t)
	r := u.registry("")
	userOf := func(u *user, image string) string {
		u.must("create", "vm", "--disk", "16M", "--image", image)
		defer u.must("rm", "vm")
		return decode[struct {
			Config struct{ User string } `json:"image_config"`
		}](u, u.read(".local/share/quoll/vms/vm/vm.json")).Config.User
	}
	unknown := &v1.ConfigFile{OS: "unknown", Architecture: "unknown"}
	attestation, _ := mutate.ConfigFile(u.tinyImage("", "attestation"), unknown)
	index := func(architectures ...string) v1.ImageIndex {
		noPlatform := v1.Descriptor{Platform: &v1.Platform{OS: "unknown", Architecture: "unknown"}}
		listed := []mutate.IndexAddendum{{Add: attestation, Descriptor: noPlatform}}
		for _, text := range architectures {
			platform, _ := v1.ParsePlatform("linux/" + text)
			listed = append(listed, mutate.IndexAddendum{
				Add:        u.tinyImage(platform.Architecture, text),
				Descriptor: v1.Descriptor{Platform: platform},
			})
		}
		return mutate.AppendManifests(empty.Index, listed...)
	}

	u.run("a damaged layer stores nothing, and a retry works", func(u *user) {
		layer := u.layer(types.OCILayer, file("bin/sh", u.busybox()))
		ref := r.push("damaged", u.image("amd64", v1.Config{}, layer))
		whole, err := os.ReadFile(r.blob(layer))
		require.NoError(u, err)
		changed := slices.Clone(whole)
		changed[5]++ // In gzip's time stamp, which only the digest covers.
		for _, served := range [][]byte{whole[:len(whole)/2], changed} {
			require.NoError(u, os.WriteFile(r.blob(layer), served, 0))
			u.refused("layer 1: ", "image", "pull", ref)
			assert.Empty(u, append(u.imageDisks(), u.vmFiles()...))
		}
		require.NoError(u, os.WriteFile(r.blob(layer), whole, 0))
		cmd := u.command("image", "pull", ref)
		terminal, _ := u.onTerminal(cmd)
		u.expect(terminal, "100%")
		require.Zero(u, statusOf(cmd))
		assert.Contains(u, u.quoll("image", "pull", ref+":latest").stderr, "up to date")
		u.must("image", "prune")
		assert.Empty(u, u.imageDisks())
	})
	u.run("the guest's platform is chosen", func(u *user) {
		assert.Equal(u, "amd64", userOf(u, r.push("index", index("arm64/v8", "amd64/v3", "amd64"))))
		u.refused("for linux/arm64/v8, and guests here are linux/amd64",
			"run", "--image", r.push("foreign", index("arm64/v8")))
		u.refused("for linux/arm64, and guests here are linux/amd64",
			"run", "--image", r.push("single", u.tinyImage("arm64", "")))
	})
	u.run("a tag that moves leaves VMs as they were, and they share a disk", func(u *user) {
		u.must("image", "prune")
		ref := r.push("moving", u.tinyImage("amd64", "old"))
		u.must("create", "one", "--image", ref)
		u.must("create", "two", "--image", ref)
		old := u.imageDisks()
		require.Len(u, old, 1)
		u.must("image", "pull", r.push("moving", u.tinyImage("amd64", "new")))
		assert.Equal(u, "new", userOf(u, ref))
		u.must("rm", "one")
		assert.FileExists(u, old[0])
		u.must("rm", "two")
		assert.NoFileExists(u, old[0])
	})
	u.run("Docker's credentials are used", func(u *user) {
		locked := u.registry("made-up-password")
		ref := locked.push("private", u.tinyImage("amd64", "private"))
		u.refused("docker login "+locked.address, "image", "pull", ref)
		for _, password := range []string{"wrong", locked.password} {
			auth := strings.TrimPrefix(basicAuth("me", password), "Basic ")
			u.write(".docker/config.json", fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, locked.address, auth))
			assert.Equal(u, password == "wrong", u.quoll("image", "pull", ref).status != 0)
		}
		u.write(".docker/config.json", `{"credsStore": "test"}`)
		defer os.Remove(u.path(".docker/config.json"))
		u.refused("credsStore", "image", "pull", ref)
		for _, folder := range []string{"bin", "work/bin"} {
			u.write(folder+"/docker-credential-test",
				"#!/bin/sh\n: >$0.ran\necho '{\"Username\": \"me\", \"Secret\": \"made-up-password\"}'")
			require.NoError(u, os.Chmod(u.path(folder+"/docker-credential-test"), 0o755))
		}
		u.env = append(slices.Clip(u.env), "PATH="+u.path("work/bin")+":"+u.path("bin")+":/usr/bin")
		u.must("create", "helped", "--share", "work:rw",
			"--image", locked.push("helped", u.tinyImage("amd64", "helped")))
		assert.NoFileExists(u, u.path("work/bin/docker-credential-test.ran"), "a guest could have written that helper")
	})
	u.run("a company's proxy and CA are used, and nothing goes in the clear", func(u *user) {
		forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: r.address})
		secure, plain := u.serve("127.0.0.1", forward, "images.test"), u.serve("10.99.0.5", forward)
		r.push("team/app", u.tinyImage("amd64", "app"))
		u.refused("--insecure", "image", "pull", fmt.Sprintf("10.99.0.5:%d/team/app", plain.Port))
		assert.Empty(u, plain.Saw("Accept"))
		u.must("image", "pull", "--insecure", fmt.Sprintf("10.99.0.5:%d/team/app", plain.Port))

		var seen recorder
		proxyPort := u.serve("10.99.0.80", companyProxy("made-up", &seen)).Port
		u.env = append(slices.Clip(u.env), fmt.Sprint("HTTPS_PROXY=http://me:made-up@10.99.0.80:", proxyPort))
		ref := fmt.Sprintf("images.test:%d/team/app", secure.Port)
		u.refused("--ca FILE", "image", "pull", ref)
		u.write("ca.pem", string(secure.CA))
		u.must("image", "pull", "--ca", "ca.pem", ref)
		assert.Contains(u, seen.all(), fmt.Sprint("CONNECT images.test:", secure.Port))
	})
	u.run("a layout and what docker saves are imported", func(u *user) {
		_, err := layout.Write(u.path("layout"), index("arm64/v8", "amd64"))
		require.NoError(u, err)
		u.succeed(u.program("tar", "-C", "layout", "-czf", "layout.tgz", "."))
		for _, path := range []string{"layout", "layout.tgz"} {
			u.must("image", "import", path, path)
			assert.Equal(u, "amd64", userOf(u, path))
		}
		saved := map[name.Reference]v1.Image{
			name.MustParseReference("one:1"): u.tinyImage("amd64", "one"),
			name.MustParseReference("two"):   u.tinyImage("amd64", "two"),
		}
		require.NoError(u, tarball.MultiRefWriteToFile(u.path("saved.tar"), saved))
		u.refused("several images", "image", "import", "saved.tar", "other")
		u.must("image", "import", "saved.tar", "two")
		assert.Equal(u, "two", userOf(u, "two:latest"))
	})
	u.run("limits.toml caps what is pulled", func(u *user) {
		u.setLimits("[cap]\nimage = ['base']")
		u.refused("does not allow --image", "image", "pull", r.address+"/index")
	})
}
