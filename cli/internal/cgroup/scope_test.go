package cgroup

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAVMLeavesOnlyALoginOrATerminalThatHasNoLimit(t *testing.T) {
	for _, c := range []struct{ from, limited, want string }{
		{"user/session-3.scope", "", ""},
		{"user/manager/app.slice/vte-spawn-1.scope", "user/manager/memory.max", ""},
		{"user/manager/app.slice/app-konsole@1.service", "user/memory.max", ""},
		{"user/manager/app.slice/nightly.service", "", "no login or application"},
		{"system.slice/docker-1.scope", "", "no login or application"},
		{
			"user/manager/app.slice/run-1.scope", "user/manager/app.slice/run-1.scope/memory.max",
			"memory.max of run-1.scope",
		},
		{"user/manager/slow.slice/run-1.scope", "user/manager/slow.slice/cpu.max", "cpu.max of slow.slice"},
	} {
		root := t.TempDir()
		require.NoError(t, os.MkdirAll(filepath.Join(root, c.from), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(root, c.from, "memory.high"), []byte("max\n"), 0o600))
		if c.limited != "" {
			require.NoError(t, os.WriteFile(filepath.Join(root, c.limited), []byte("1000 1000\n"), 0o600))
		}
		err := checkMayLeave(filepath.Join(root, c.from), root+"/user", root+"/user/manager")
		if c.want == "" {
			assert.NoError(t, err, c.from)
		} else {
			assert.ErrorContains(t, err, c.want)
		}
	}
}
