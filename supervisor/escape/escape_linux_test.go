package main

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/policy/jail"
	"quoll/schemas/plan"
)

// TestNoAttemptWorksInAnyJail covers every policy, with all that this host has and with the least that Quoll runs on.
func TestNoAttemptWorksInAnyJail(t *testing.T) {
	dir := t.TempDir()
	const script = `CGO_ENABLED=1 go build -trimpath -o "$0" ../launcher; CGO_ENABLED=0 go build -trimpath -o "$0" .`
	build := exec.CommandContext(t.Context(), "sh", "-ec", script, dir)
	output, err := build.CombinedOutput()
	require.NoError(t, err, "%s", output)
	p := plan.Plan{Launcher: dir + "/launcher"}
	for _, name := range jail.Names[1:] {
		loaded, err := jail.Load(name)
		require.NoError(t, err)
		j, err := loaded.Jail(runtime.GOARCH, "/usr/bin/program")
		require.NoError(t, err)
		j.DropRoot = false // So that only the jail stands between root's hypervisor and the decoys.
		p.Programs = append(p.Programs, plan.Program{Role: name, Jail: j})
		j.Namespaces = nil
		j.LandlockABI = 2
		p.Programs = append(p.Programs, plan.Program{Role: name + " with no namespaces and Landlock ABI 2", Jail: j})
	}
	message, err := plan.PlanCodec.Marshal(p)
	require.NoError(t, err)
	escape := exec.CommandContext(t.Context(), dir+"/escape")
	escape.Stdin = bytes.NewReader(message)
	escape.Stderr = os.Stderr
	output, err = escape.Output()
	require.NoError(t, err)
	var findings []finding
	require.NoError(t, json.Unmarshal(output, &findings))
	require.Len(t, findings, 1+len(p.Programs))
	// These depend on the kernel's settings, or on being root.
	mayFailUnjailed := []string{
		"connect by MPTCP", "connect by TCP over IPv6", "connect by TCP Fast Open",
		"open a packet socket", "open an io_uring",
	}
	assert.Subset(t, mayFailUnjailed, findings[0].Failed)
	for _, f := range findings[1:] {
		assert.Empty(t, f.Succeeded, f.Jail)
		assert.GreaterOrEqual(t, len(f.Failed), 25, f.Jail)
	}
}
