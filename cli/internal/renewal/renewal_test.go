package renewal

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/cli/internal/hosttool"
	"quoll/cli/internal/store"
	"quoll/cli/internal/store/secretstore"
)

func TestWhenAKeyIsRenewed(t *testing.T) {
	set := time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	for _, c := range []struct {
		name, failure string
		after         time.Duration
		cause         Cause
		want          bool
	}{
		{"before its time", "", 29 * time.Minute, IfDue, false},
		{"at its time", "", 30 * time.Minute, IfDue, true},
		{"after a night's sleep", "", 9 * time.Hour, IfDue, true},
		{"once the clock has been set back", "", -time.Hour, IfDue, true},
		{"for a 401 within a minute", "", 59 * time.Second, Rejected, false},
		{"for a later 401", "", time.Minute, Rejected, true},
		{"soon after a failure", "it failed", 59 * time.Second, IfDue, false},
		{"a minute after a failure", "it failed", time.Minute, IfDue, true},
	} {
		r := &secretstore.Renewal{Tried: set, Due: set.Add(30 * time.Minute), Failure: c.failure}
		if c.failure != "" {
			r.Due = set
		}
		assert.Equal(t, c.want, IsWanted(secretstore.Secret{Set: set, Renewal: r}, c.cause, set.Add(c.after)), c.name)
	}
}

// withProjects returns a home folder that has two projects, and a link into one of them in its PATH.
func withProjects(t testing.TB) surroundings {
	home, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	for _, file := range []string{"app/token", "my work/token", "bin/own"} {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(home, file)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(home, file), nil, 0o700))
	}
	require.NoError(t, os.Symlink("../app/token", home+"/bin/linked"))
	projects := hosttool.Projects{home + "/app", home + "/my work"}
	return surroundings{home: home, projects: projects, path: []string{home + "/bin"}}
}

func TestNoCommandMayNameAProject(t *testing.T) {
	s := withProjects(t)
	for _, script := range []string{
		s.home + "/app/token", "sh ~/app/token", `"$HOME"/app/not-yet`, "./app/token", "cd app&&./token", "make -C app",
		"echo $(linked)", "~/bin/linked", "~/bin/../app/token", `~/my\ work/token`, "cd 'my work'", "~/a*/token",
		"PYTHONPATH=/x:~/app python3 -m tokens",
	} {
		assert.ErrorContains(t, s.check(script), "a VM may have written", script)
	}
	for _, script := range []string{"own", "gh auth token", "op read op://vault/app/key", "~/bin/own ~/application"} {
		assert.NoError(t, s.check(script), script)
	}
}

func FuzzCheck(f *testing.F) {
	f.Add("env A=1", "--flag")
	s := withProjects(f)
	f.Fuzz(func(t *testing.T, before, after string) {
		if !strings.ContainsAny(before+after, "*?[") { // A pattern would search this machine's files.
			require.Error(t, s.check(before+" ~/app/token "+after))
		}
	})
}

func TestACommandRunsAtHomeWithFewVariablesAndKeepsTheOldValueIfItFails(t *testing.T) {
	userHome, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	t.Setenv("HOME", userHome)
	t.Setenv("NODE_OPTIONS", "from-a-project")
	home, err := store.OpenAt(t.TempDir(), t.TempDir())
	require.NoError(t, err)
	renewWith := func(script string) (string, error) {
		command, err := NewCommand(script, "1m")
		require.NoError(t, err)
		entry := secretstore.Entry{Value: "old", Place: secretstore.InFile}
		entry.Renewal = &secretstore.Renewal{Command: &command}
		_, err = home.SetSecret("KEY", entry)
		require.NoError(t, err)
		_, renewErr := Renew(t.Context(), home, "KEY", IfDue)
		hasTried, _ := Renew(t.Context(), home, "KEY", Rejected)
		assert.False(t, hasTried, "it ran twice in a minute")
		value, err := home.Secret("KEY")
		require.NoError(t, err)
		return value, renewErr
	}
	value, err := renewWith(`sleep 2 & echo "$PWD$NODE_OPTIONS"`)
	require.NoError(t, err)
	assert.Equal(t, userHome, value)
	for _, script := range []string{"echo made-up; exit 1", "echo made-up; echo more", "true", "yes made-up"} {
		value, err := renewWith(script)
		require.Error(t, err, script)
		assert.NotContains(t, err.Error(), "made-up")
		assert.Equal(t, "old", value)
	}
}
