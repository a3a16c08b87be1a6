package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPackages(t *testing.T) {
	u := newUser(t)
	for name, script := range map[string]string{
		"deb": `mkdir -p var/lib/dpkg
			dpkg --root=. --log=log --force-not-root --force-depends --force-script-chrootless -i "$0"/dist/*.deb
			test -L etc/apparmor.d/disable/quoll
			grep -qx '  userns,' etc/apparmor.d/quoll
			mv usr prefix`,
		"rpm":     `rpm2archive - <"$(echo "$0"/dist/*.rpm)" | tar -xz; mv usr prefix`,
		"tarball": `tar -xf "$0"/dist/*-linux-*.tar.gz; mv quoll-* prefix`,
		"clone":   `cp -r "$0/cloned" prefix`,
	} {
		u.run(name, func(u *user) {
			install := u.program("sh", "-ec", script, sandbox)
			install.Dir, install.Env = u.TempDir(), append(slices.Clip(u.env), "PATH=/usr/bin:/usr/sbin:/bin:/sbin")
			u.succeed(install)
			prefix := filepath.Join(install.Dir, "prefix")
			said := u.succeed(u.program(filepath.Join(sandbox, "try"), prefix+"/bin/quoll"))
			assert.Equal(u, 5, strings.Count(said, "  ok  "))
			if name == "clone" {
				return
			}
			sources, err := os.ReadFile(prefix + "/share/doc/quoll/SOURCES")
			require.NoError(u, err)
			assert.Regexp(u, `(?s)busybox-static .* source package busybox .*linux-image.* source package linux`,
				string(sources))
			notices := []string{
				"LICENSE", "gvisor.dev/gvisor/LICENSE", "github.com/spf13/cobra/LICENSE.txt",
				"github.com/hanwen/go-fuse/v2/LICENSE",
			}
			for _, notice := range notices {
				assert.FileExists(u, prefix+"/share/doc/quoll/copyright/go/"+notice)
			}
			assert.FileExists(u, prefix+"/share/doc/quoll/SECURITY.md")
			assert.Contains(u, u.succeed(u.program("zcat", prefix+"/share/man/man1/quoll-image-pull.1.gz")), "insecure")
			u.succeed(u.program("bash", "-n", prefix+"/share/bash-completion/completions/quoll"))
		})
	}
	u.must("create", "dev")
	assert.Regexp(t, "^dev\n", u.must("__complete", "service", "install", ""))
}
