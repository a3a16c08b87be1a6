package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const qemuName = "qemu-system-x86_64"

// sampleOfLibraries is what the ordinary tests add to QEMU.
// Each makes a call that the jail must refuse without killing.
var sampleOfLibraries = []string{"libpam.so.0", "libjemalloc.so.2"}

// linkQEMU puts first in PATH a copy of QEMU that also loads a library.
func (u *user) linkQEMU(prefix, library string) {
	original, err := exec.LookPath(qemuName)
	require.NoError(u, err)
	require.NoError(u, os.Mkdir(prefix+"/bin", 0o755))
	u.succeed(u.program("sh", "-ec", `patchelf --add-needed "$2" --output "$1/bin/${0##*/}" "$0"
		chmod +x "$1"/bin/*
		mkdir -p "$1/share/qemu" "$1/lib"
		cp -L /usr/share/qemu/*.bin "$1/share/qemu"
		ln -s /usr/lib/*-linux-gnu "$1/lib"`, original, prefix, library))
	u.env = append(u.env, "PATH="+prefix+"/bin:"+os.Getenv("PATH"))
}

// The list has Debian's packages for what the QEMU of Arch, Fedora or Ubuntu loads, each with its library.
func TestQEMUStartsWithOtherLibraries(t *testing.T) {
	u := newUser(t)
	list, err := os.ReadFile(filepath.Join(sandbox, "testdata/qemu-libraries.list"))
	require.NoError(t, err)
	for line := range strings.Lines(string(list)) {
		library := strings.Fields(line)[1]
		if !*thorough && !slices.Contains(sampleOfLibraries, library) {
			continue
		}
		u.run(library, func(u *user) {
			prefix := u.TempDir()
			u.linkQEMU(prefix, library)
			u.env = append(u.env, "QUOLL_TEMPLATES=off")
			defer u.quoll("rm", "-f", "vm")
			u.boot()
			mapped, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", u.inspect().Processes["hypervisor"]))
			require.NoError(u, err)
			name, _, _ := strings.Cut(library, ".so")
			assert.Contains(u, string(mapped), prefix+"/bin/"+qemuName)
			assert.Contains(u, string(mapped), "/"+name)
		})
	}
}

type hostReport struct {
	System    string
	Libraries []string
	Boots     []struct {
		Worked  bool
		Refused []string
	}
}

func TestAHypervisorThatItsJailKillsIsNamedAndReported(t *testing.T) {
	u := newUser(t)
	u.env = append(u.env, "HTTPS_PROXY=http://made-up-proxy.test:1")
	said := u.must("doctor", "--report", "--json")
	report := decode[hostReport](u, said)
	assert.Contains(t, report.Libraries, "libc.so.6")
	require.Len(t, report.Boots, 2)
	assert.True(t, report.Boots[0].Worked && report.Boots[1].Worked, said)

	// The fixture fails any test whose journal has a violation, so this one has a home of its own.
	u = &user{t, u.home, append(slices.Clone(u.env), "QUOLL_HOME="+u.path("other state"))}
	u.write("rude.c", "#include <unistd.h>\n__attribute__((constructor)) static void start(void) { setsid(); }\n")
	folder := u.TempDir()
	u.linkQEMU(folder, folder+"/lib/librude.so")
	u.succeed(u.program("gcc", "-shared", "-o", folder+"/lib/librude.so", "rude.c"))

	r := u.quoll("run", "--", "true")
	assert.Equal(t, 125, r.status)
	assert.Regexp(t, `killed for the system call setsid.*\nhint: .*doctor --report`, r.stderr)

	said = u.must("doctor", "--report")
	assert.Regexp(t, `TRIAL BOOT 1 failed(.|\n)*refused: .*setsid`, said)
	for _, private := range []string{u.home, "other state", "made-up-proxy", folder} {
		assert.NotContains(t, said, private)
	}
}
