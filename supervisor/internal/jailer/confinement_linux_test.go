package jailer

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"quoll/internal/spawn"
	"quoll/schemas/plan"
)

func TestAnUnlistedCallIsReportedAndKills(t *testing.T) {
	onEachHost(t, func(t *testing.T, load func(string) plan.Jail) {
		handler := &testHandler{}
		assert.Empty(t, probe(t, load("credd"), handler, "raw", fmt.Sprint(unix.SYS_GETPPID)))
		assert.EqualValues(t, unix.SYS_GETPPID, handler.violated.Load()-1)
	})
}

func TestNoJailNoProcess(t *testing.T) {
	for message, spoil := range map[string]func(*Spec){
		"lacks Landlock ABI 2": func(s *Spec) { s.Program.Jail.LandlockABI = 1 },
		"requires 200":         func(s *Spec) { s.Program.Jail.LeastLandlockABI = 200 },
		`no place for a "nic"`: func(s *Spec) { s.Files = []spawn.File{{Name: "nic", File: os.Stdin}} },
		"cgroup.procs":         func(s *Spec) { s.Program.Cgroup = filepath.Join(t.TempDir(), "missing") },
	} {
		spec := Spec{
			Launcher: launcherPath,
			Program:  plan.Program{Path: probePath, Jail: load(t, "credd")},
			Args:     []string{"wait"},
			Output:   os.Stderr,
			Handler:  &testHandler{},
		}
		spoil(&spec)
		_, err := Start(spec)
		assert.ErrorContains(t, err, message)
	}
}

func TestTheHypervisorIsNeverRootAndEndsWithItsLifeline(t *testing.T) {
	printed, output, err := os.Pipe()
	require.NoError(t, err)
	defer printed.Close()
	r, w, err := os.Pipe()
	require.NoError(t, err)
	defer w.Close()
	p, err := Start(Spec{
		Launcher: launcherPath, Program: plan.Program{Path: probePath, Jail: load(t, "qemu")}, Args: []string{"wait"},
		Output: output, Lifeline: []*os.File{r, w}, Handler: &testHandler{},
	})
	require.NoError(t, err)
	require.NoError(t, output.Close())
	_, err = bufio.NewReader(printed).ReadString('\n')
	require.NoError(t, err)
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Pid))
	require.NoError(t, err)
	assert.Regexp(t, `Uid:(\t[1-9]\d*){4}\n`, string(status))
	assert.Regexp(t, `CapPrm:\t0+\n`, string(status))

	require.NoError(t, r.Close())
	state, err := p.Wait()
	require.NoError(t, err)
	assert.Equal(t, "signal: killed", state.String())
}

func TestOnlyCloudHypervisorHasCallsEmulated(t *testing.T) {
	// It binds and listens on its stdin, and asks whether its own first thread exists.
	calls := []string{
		"raw",
		fmt.Sprint(unix.SYS_BIND, ",0"),
		fmt.Sprint(unix.SYS_LISTEN, ",0"),
		fmt.Sprint(unix.SYS_TKILL, ",p0,0"),
	}
	assert.Equal(t, "0\n0\n0\n", probe(t, load(t, "cloud-hypervisor"), &testHandler{}, calls...))
	for _, call := range calls[1:] {
		handler := &testHandler{}
		assert.Empty(t, probe(t, load(t, "qemu"), handler, "raw", call))
		assert.NotZero(t, handler.violated.Load())
	}
}
