package verify

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/cli/internal/limits"
	"quoll/cli/internal/procfs"
	"quoll/schemas/control"
)

func TestAProcessThatOnlyClaimsAJailDiffersInEveryWay(t *testing.T) {
	leaked, err := os.Create(filepath.Join(t.TempDir(), "leaked"))
	require.NoError(t, err)
	defer leaked.Close()
	decoy := exec.CommandContext(t.Context(), "sleep", "600")
	decoy.Env = []string{"A=b"}
	decoy.ExtraFiles = []*os.File{leaked}
	require.NoError(t, decoy.Start())
	t.Cleanup(func() { _ = decoy.Wait() })
	pid := int32(decoy.Process.Pid)
	hasStarted := func() bool { return procfs.Of(pid).Read("environ") != "" }
	require.Eventually(t, hasStarted, time.Minute, time.Millisecond)
	j, err := limits.Limits{}.Jail("vmmd", "/vmmd")
	require.NoError(t, err)

	report := Process(Subject{
		Process:    control.Process{Role: "vmmd", Pid: pid, Namespaces: j.Namespaces, Cgroup: t.TempDir()},
		Program:    "/vmmd",
		Jail:       j,
		Supervisor: pid,
	})
	for _, want := range []string{
		"another policy",
		"not /vmmd",
		"one filter more",
		"not the supervisor's child",
		"limit on open files",
		"has an environment",
		"descriptor 3 is " + leaked.Name(), "no net namespace",
		"its root holds /proc",
		"mounted for writing",
		"it is not in",
		"memory.max",
	} {
		assert.Contains(t, strings.Join(report.Differences, "\n"), want)
	}
	assert.Equal(t, []string{"the rules of its seccomp filter", "its Landlock rules"}, report.Unseen)
}
