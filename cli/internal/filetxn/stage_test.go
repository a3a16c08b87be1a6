package filetxn

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

type project struct {
	*testing.T
	top string
}

func (p project) sh(script string) string {
	p.Helper()
	cmd := exec.CommandContext(p.Context(), "sh", "-ec", script)
	cmd.Dir = p.top
	output, err := cmd.CombinedOutput()
	require.NoError(p, err, "%s", output)
	return string(output)
}

// state describes the mode and contents of every path but the stage.
func (p project) state() string {
	return p.sh(`for f in $(find . -name '.quoll-apply-*' -prune -o -print | sort); do
		ls -ld $f | cut -c1-10
		echo $f
		[ ! -f $f ] || cat $f
	done`)
}

// newProject stages an edit, a removal, an addition in new directories, a directory that becomes a file, and a mode.
func newProject(t *testing.T) (project, *Stage) {
	top, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	p := project{t, top}
	p.sh("mkdir kind private; chmod 750 kind; echo old | tee edited removed >kind/inner")
	s := New(top)
	require.NoError(t, s.Create())
	for i, name := range []string{"edited", "new/deep/added", "kind"} {
		require.NoError(t, os.WriteFile(filepath.Join(s.NewDir(), strconv.Itoa(i)), []byte("new\n"), 0o644))
		old := Identify(filepath.Join(top, name))
		s.Files = append(s.Files, File{Path: []byte(name), Old: old, Staged: []byte(strconv.Itoa(i))})
	}
	for _, name := range []string{"removed", "kind/inner"} {
		s.Files = append(s.Files, File{Path: []byte(name), Old: Identify(filepath.Join(top, name))})
	}
	s.Dirs = []Dir{{Path: []byte("private"), Before: DirMode(top + "/private"), After: unix.S_IFDIR | 0o700}}
	require.NoError(t, s.Seal())
	return p, s
}

func TestAMoveCanBeTakenBack(t *testing.T) {
	p, s := newProject(t)
	before := p.state()
	require.NoError(t, s.Move())
	after := p.sh("cat edited kind new/deep/added; ls -ld private | cut -c1-10; test ! -e removed")
	assert.Equal(t, "new\nnew\nnew\ndrwx------\n", after)
	for range 2 {
		require.NoError(t, s.MoveBack())
		assert.Equal(t, before, p.state())
	}
}

func TestWhatTheUserDoesAfterStagingIsKept(t *testing.T) {
	for _, script := range []string{
		"echo user >>edited",
		"echo user >>removed",
		"rm edited",
		"echo user >new",
		"mkdir -p new/deep; echo user >new/deep/added",
		"echo user >kind/other",
		"cp -p edited copy; sleep 0.02; echo OLD >edited; touch -r copy edited",
		"mkdir elsewhere; ln -s elsewhere new",
		"mv kind real; ln -s real kind",
	} {
		t.Run(script, func(t *testing.T) {
			p, s := newProject(t)
			p.sh(script)
			before := p.state()
			require.ErrorAs(t, s.Move(), new(ChangedError))
			require.NoError(t, s.MoveBack())
			assert.Equal(t, before, p.state())
		})
	}
}

func TestBothVersionsStayIfTheUserEditsBeforeAMoveIsTakenBack(t *testing.T) {
	p, s := newProject(t)
	require.NoError(t, s.Move())
	p.sh("echo user >>edited")
	require.NoError(t, s.MoveBack())
	require.NoError(t, s.Remove())
	assert.Equal(t, "new\nuser\nold\nold\n", p.sh("cat edited edited.before* removed"))
}
