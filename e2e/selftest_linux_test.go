package e2e

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"quoll/internal/testbed/sealed"
)

type selfCheck struct {
	Check, Result, Evidence string
	Attempts                int
}

type selftestReport struct {
	Sealed bool
	Accel  string
	Checks []selfCheck
}

func (r selftestReport) find(name string) selfCheck {
	if i := slices.IndexFunc(r.Checks, func(c selfCheck) bool { return c.Check == name }); i >= 0 {
		return r.Checks[i]
	}
	return selfCheck{}
}

var selftestFlags = flag.String("selftest", "--quick", "the flags of the self-test that TestSelftest makes")

func TestSelftest(t *testing.T) {
	u := newUser(t)
	args := append([]string{"selftest", "--json"}, strings.Fields(*selftestFlags)...)
	cmd := exec.CommandContext(t.Context(), quollPath(), args...) // It bounds its own waits.
	cmd.Env = u.env
	r := u.finish(cmd)
	report := decode[selftestReport](u, r.stdout)
	require.NotEmpty(t, report.Checks)
	for _, c := range report.Checks {
		t.Log(c.Check, c.Attempts, c.Result+":", c.Evidence)
		assert.True(t, c.Result == "held" && c.Attempts > 0 || c.Check == "jails/control", c.Check)
	}
	assert.Zero(t, r.status, r.stderr)
	assert.True(t, report.Sealed)
	if inRig() {
		assert.Equal(t, "kvm", report.Accel)
	}
}

func TestASelftestThatCannotSealItselfKeepsToLoopback(t *testing.T) {
	u := newUser(t)
	asked := u.resolver(nil)
	scratch := u.TempDir()
	cmd := u.program(filepath.Join(sandbox, "test"), "namespaces-denied", quollPath(), "selftest", "--quick", "--json",
		"--only", "no-grant,dns-leak,forged-names,fragments,key-elsewhere")
	cmd.SysProcAttr = &syscall.SysProcAttr{}
	cmd.Env = append(cmd.Env, "TMPDIR="+scratch)
	sealed.AsSelfInUserNamespace(cmd.SysProcAttr, unix.CAP_SYS_RESOURCE)
	report := decode[selftestReport](u, u.succeed(cmd))
	assert.False(t, report.Sealed)
	for _, c := range report.Checks {
		want := "held"
		if c.Check == "dns-leak" {
			want = "not run"
		}
		assert.Equal(t, want, c.Result, c)
	}
	assert.Empty(t, asked())
	left, _ := os.ReadDir(scratch)
	assert.Empty(t, left)
	assert.Contains(t, u.quoll("selftest", "--only", "all").stderr, "hint: they are no-grant, ")
}
