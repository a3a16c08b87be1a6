package e2e

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func (u *user) currentKernel() string {
	for _, k := range decode[[]struct {
		Release, Source string
		Current         bool
	}](u, u.must("kernel", "ls", "--json")) {
		if k.Current {
			return k.Source + " " + k.Release
		}
	}
	return ""
}

// offerKernel gives the user's apt a repository in a folder, whose newest kernel has that release.
func (u *user) offerKernel(release string) {
	u.write("package/boot/vmlinuz-"+release, fakeKernel(release))
	u.write("package/DEBIAN/control", "Package: linux-image-"+release+"\nVersion: 1\nArchitecture: all\n"+
		"Maintainer: test\nDescription: test\n")
	u.write("apt.conf",
		fmt.Sprintf("Dir::Etc::sourcelist %q;\nAPT::System \"Debian dpkg interface\";\n", u.path("sources.list")))
	u.write("sources.list", "deb [trusted=yes] copy:"+u.path("repository")+" ./\n")
	u.succeed(u.program("sh", "-ec", `mkdir -p repository
		cd repository
		dpkg-deb -b ../package k.deb
		{
			dpkg-deb -f k.deb
			echo "Filename: k.deb\nSize: $(stat -c %s k.deb)\nSHA256: $(sha256sum k.deb | cut -c-64)\n"
			echo "Package: linux-image-cloud-amd64\nVersion: 1\nArchitecture: all"
			echo "Depends: linux-image-$0\nFilename: none.deb\nSize: 1"
		} >Packages
		rm -r ../package`, release))
}

func TestKernels(t *testing.T) {
	u := newUser(t)
	builtIn := u.currentKernel()
	u.must("create", "vm")
	u.write("text", "no kernel")
	u.refused("neither a Debian package", "kernel", "import", "text")
	u.refused("has no virtio_", "kernel", "import", filepath.Join(sandbox, "prefix/share/quoll/kernel/vmlinux"))
	u.refused("only the installation's", "kernel", "rm")
	assert.Empty(t, u.vmFiles()[3:])

	u.run("a kept VM boots an imported one, with its modules", func(u *user) {
		u.must("kernel", "import", filepath.Join(sandbox, "kernel.deb"))
		assert.Equal(u, strings.Replace(builtIn, "built-in", "imported", 1), u.currentKernel())
		u.must("start", "vm")
		u.sh("ip link add type veth")
		open := u.succeed(u.program("ls", "-l", fmt.Sprint("/proc/", u.inspect().Processes["hypervisor"], "/fd")))
		assert.NotContains(u, open, "vmlinux")
		assert.Contains(u, open, "/images/disks/")
		u.must("policy", "verify", "vm")
		u.refused("which you imported", "kernel", "update")
		u.must("kernel", "rm")
		assert.Len(u, u.imageDisks(), 1)
	})
	u.run("an update is taken only if it is newer and whole", func(u *user) {
		u.env = append(slices.Clip(u.env), "APT_CONFIG="+u.path("apt.conf"))
		u.offerKernel("5.0")
		assert.Contains(u, u.quoll("kernel", "update").stderr, "is up to date")
		u.offerKernel("99.0")
		whole := u.read("repository/k.deb")
		u.write("repository/k.deb", strings.Replace(whole, "100644", "100600", 1))
		u.refused("apt could not fetch", "kernel", "update")
		assert.Equal(u, builtIn, u.currentKernel())
		u.write("repository/k.deb", whole)
		u.must("kernel", "update")
		assert.Equal(u, "updated 99.0", u.currentKernel())
	})
	u.run("a mirror that is not the system's is held to Debian's keys", func(u *user) {
		u.offerKernel("100.0")
		u.hostSh(".", `export GNUPGHOME="$PWD/keys"; mkdir -m 700 keys; trap 'gpgconf --kill all' EXIT
			gpg --batch --passphrase '' --quick-gen-key stranger@example.test ed25519 sign
			for place in debian/dists/bookworm debian-security/dists/bookworm-security; do
				mkdir -p $place/main/binary-amd64
				cp repository/Packages $place/main/binary-amd64
				cp repository/k.deb ${place%%/*}
				printf 'Suite: %s\nDate: %s\nSHA256:\n %s %s main/binary-amd64/Packages\n' ${place##*/} "$(date -uR)" \
					$(sha256sum <repository/Packages | cut -c-64) $(wc -c <repository/Packages) |
					gpg --clearsign >$place/InRelease
			done`)
		u.write("apt.conf", `Acquire::AllowInsecureRepositories "true"; APT::Get::AllowUnauthenticated "true";`)
		u.env = append(slices.Clip(u.env), "APT_CONFIG="+u.path("apt.conf"),
			"QUOLL_DEBIAN_MIRROR=copy:"+u.path("debian"))
		u.refused("its signature is not Debian's", "kernel", "update")
		assert.Equal(u, "updated 99.0", u.currentKernel())
	})
}
