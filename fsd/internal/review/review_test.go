package review

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/fsd/internal/layer"
	"quoll/schemas/fsdjob"
)

// A fixture has the folders host, layer and outside, and no jail.
type fixture struct {
	*testing.T
	top string
	Review
	sent []fsdjob.Change
}

func newFixture(t *testing.T) *fixture {
	b := &fixture{T: t, top: t.TempDir()}
	b.write("outside/canary", "canary")
	open := func(name string) int {
		require.NoError(t, os.Mkdir(b.path(name), 0o755))
		folder, err := os.Open(b.path(name))
		require.NoError(t, err)
		t.Cleanup(func() { _ = folder.Close() })
		return int(folder.Fd())
	}
	changes, err := layer.Open(open("layer"), "test")
	require.NoError(t, err)
	b.Review = New(open("host"), changes, func(c fsdjob.Change) error {
		b.sent = append(b.sent, c)
		return nil
	})
	t.Cleanup(func() {
		changes.Close()
		assert.Equal(t, []string{"canary"}, b.names("outside"))
		assert.Equal(t, "canary", b.read("outside/canary"))
	})
	return b
}

func (b *fixture) path(name string) string { return filepath.Join(b.top, name) }

func (b *fixture) write(name, text string) {
	require.NoError(b, os.MkdirAll(filepath.Dir(b.path(name)), 0o755))
	require.NoError(b, os.WriteFile(b.path(name), []byte(text), 0o644))
}

func (b *fixture) read(name string) string {
	text, _ := os.ReadFile(b.path(name))
	return string(text)
}

func (b *fixture) names(folder string) (names []string) {
	entries, _ := os.ReadDir(b.path(folder))
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// edit does what fsd would for a guest that replaces a file of the host's, or with "" deletes it.
func (b *fixture) edit(name, text string) {
	b.write("host/"+name, "old")
	base, err := readVersion(b.host, strings.Split(name, "/"), &bytes.Buffer{})
	require.NoError(b, err)
	require.NoError(b, b.layer.Mark(strings.Split(name, "/"), base))
	if text != "" {
		b.write("layer/top/"+name, text)
	}
}

func (b *fixture) changes() []fsdjob.Change {
	b.sent = nil
	require.NoError(b, b.List(fsdjob.Listing{Patches: true}))
	return b.sent
}

func (b *fixture) problems(changes []fsdjob.Change) (problems []string) {
	b.sent = nil
	require.NoError(b, os.Mkdir(b.path("stage"), 0o700))
	stage, err := os.Open(b.path("stage"))
	require.NoError(b, err)
	defer stage.Close()
	require.NoError(b, b.Stage(int(stage.Fd()), changes))
	for _, c := range b.sent {
		problems = append(problems, c.Path+": "+c.Problem)
	}
	return problems
}

func TestNothingThatChangedSinceItWasShownIsStaged(t *testing.T) {
	b := newFixture(t)
	for _, name := range []string{"guests", "hosts", "swapped", "under/link"} {
		b.edit(name, "shown")
	}
	b.edit("deleted", "")
	b.write("layer/top/new", "shown")
	shown := b.changes()
	b.write("layer/top/guests", "not shown")
	for _, name := range []string{"hosts", "new", "deleted"} {
		b.write("host/"+name, "the host's")
	}
	for link, target := range map[string]string{"layer/top/swapped": "outside/canary", "host/under": "outside"} {
		require.NoError(t, os.RemoveAll(b.path(link)))
		require.NoError(t, os.Symlink(b.path(target), b.path(link)))
	}
	assert.Equal(t, []string{
		"deleted: " + errGuestDeleted.Error(),
		"guests: " + errGuestChangedSince.Error(),
		"hosts: " + errBothChanged.Error(),
		"new: " + errBothMade.Error(),
		"swapped: " + errGuestChangedSince.Error(),
		"under/link: " + errHostDeleted.Error(),
	}, b.problems(shown))
}

func TestMarkingAsAppliedNeverMakesADeletion(t *testing.T) {
	b := newFixture(t)
	b.edit("file", "new")
	applied := b.changes()
	b.write("host/file", "new")
	require.NoError(t, b.MarkApplied(applied))
	assert.Empty(t, b.changes())

	// The guest's fsd drops its copy, and an apply that was cut off is finished.
	require.NoError(t, b.layer.Unmark([]string{"file"}))
	require.NoError(t, os.Remove(b.path("layer/top/file")))
	require.NoError(t, b.MarkApplied(applied))
	assert.Empty(t, b.changes())
}

func TestWhatTheHostsToolsMayRunIsFlagged(t *testing.T) {
	b := newFixture(t)
	for _, name := range []string{
		"layer/top/a/.envrc",
		"layer/top/bare/config",
		"layer/top/bare/HEAD",
		"host/bare/objects/a",
		"host/bare/refs/a",
		"layer/top/plain/config",
	} {
		b.write(name, "text")
	}
	var flagged []string
	for _, c := range b.changes() {
		if c.RunByHost {
			flagged = append(flagged, c.Path)
		}
	}
	assert.Equal(t, []string{"a/.envrc", "bare/config"}, flagged)
}
