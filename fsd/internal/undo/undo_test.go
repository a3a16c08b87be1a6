package undo

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"quoll/fsd/internal/history"
	"quoll/fsd/internal/prune"
	"quoll/fsd/internal/vfs"
	"quoll/schemas/files"
)

func TestAChangeIsUndoneUnderEachHardLink(t *testing.T) {
	write := func(g guest) error { return g.write("one", 0, "guest") }
	for name, commands := range map[string][]func(guest) error{
		"a write":      {write},
		"a truncation": {func(g guest) error { return g.truncate("one", 1) }},
		"a mode":       {func(g guest) error { return g.chmod("one", 0o755) }},
		"a write to a file that is then made read-only": {write, func(g guest) error { return g.chmod("one", 0o444) }},
		"the name that was used is removed":             {write, func(g guest) error { return g.remove("one") }},
		"the other name is removed":                     {write, func(g guest) error { return g.remove("dir/two") }},
		"the other name is written later": {
			write, func(g guest) error { return g.write("dir/two", 9, "x") },
		},
		"both names are moved": {
			write, func(g guest) error { return errors.Join(g.rename("one", "moved"), g.rename("dir", "folder")) },
		},
		"it replaces a file that has the same contents": {
			func(g guest) error { return errors.Join(g.truncate("one", 0), g.write("one", 0, "plain")) },
			func(g guest) error { return errors.Join(g.remove("plain"), g.link("one", "plain")) },
		},
		"a write to a file that is open under a removed name": {func(g guest) error {
			return g.withFile("one", func(h *vfs.Handle) error {
				return errors.Join(g.remove("one"), g.writeTo(h, 0, "guest"))
			})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFolder(t, t.TempDir())
			f.hostWrite("one", "the old contents", "dir/two", "../outside")
			f.hostWrite("plain", "plain")
			before := f.state()
			for _, command := range commands {
				f.command(func(g guest) { require.NoError(t, command(g)) })
			}
			after := f.state()
			require.NotEqual(t, before["one"], f.describe("../outside"))
			assert.Contains(t, f.preview(1), "dir/two")
			listed := f.list(1)
			assert.Contains(t, slices.Concat(listed.Modified, listed.Deleted), "dir/two")

			require.Empty(t, f.undo(1))
			assert.Equal(t, before, f.state())
			assert.Equal(t, before["one"], f.describe("../outside"))
			assert.Empty(t, f.preview(1))

			require.Empty(t, f.undo(len(commands)+1))
			assert.Equal(t, after, f.state())
		})
	}
}

func TestLinksThatStayedAreStillOneFile(t *testing.T) {
	f := newFolder(t, t.TempDir())
	f.hostWrite("one", "old", "two")
	f.command(func(g guest) { require.NoError(t, g.write("one", 0, "guest")) })
	require.Empty(t, f.undo(1))
	f.hostWrite("one", "mine")
	assert.Contains(t, f.describe("two"), `"mine"`)
}

func TestTheHostsEditThroughAnotherLinkStays(t *testing.T) {
	f := newFolder(t, t.TempDir())
	f.hostWrite("one", "old", "two", "three")
	f.command(func(g guest) { require.NoError(t, g.write("one", 0, "guest")) })
	f.hostWrite("two", "my own edit")
	mine := f.state()
	assert.Equal(t, []string{"one: " + reasonHostChanged}, f.undo(1))
	assert.Equal(t, mine, f.state())

	f.command(func(g guest) { require.NoError(t, g.write("three", 0, "the guest, once more")) })
	f.command(func(g guest) { require.NoError(t, g.write("one", 0, "and again")) })
	assert.Equal(t, []string{"one: " + reasonHostChanged}, f.undo(1))
	assert.Equal(t, mine, f.state())
}

func TestALinkThatHasBecomeProtectedIsNotWrittenThrough(t *testing.T) {
	f := newFolder(t, t.TempDir())
	f.hostWrite("one", "old", "../outside")
	old := f.describe("one")
	f.command(func(g guest) { require.NoError(t, g.write("one", 0, "guest")) })
	require.NoError(t, os.Mkdir(f.path("zdir"), 0o755))
	require.NoError(t, os.Link(f.path("one"), f.path("zdir/.envrc")))
	changed := f.describe("one")

	problems := f.undo(1)
	assert.Equal(t, changed, f.describe("zdir/.envrc"))
	assert.Equal(t, old, f.describe("one"))
	require.Len(t, problems, 1)
	assert.Contains(t, problems[0], "its hard link outside this folder cannot be restored")
}

func TestAHeldFileThatWasDroppedComesBack(t *testing.T) {
	f := newFolder(t, t.TempDir())
	f.hostWrite(".envrc", "mine")
	before := f.state()
	f.command(func(g guest) { require.NoError(t, g.chmod(".envrc", 0o755)) })
	held := f.state()
	f.command(func(g guest) {
		require.NoError(t, errors.Join(g.chmod(".envrc", 0o644), g.backdate(".envrc"), prune.Layer(g.fs.FS, g.root)))
	})
	require.NoFileExists(t, filepath.Join(f.top, "layer/top/.envrc"))
	require.Empty(t, f.undo(2))
	assert.Equal(t, held, f.state())
	assert.Equal(t, before[".envrc"], f.describe(".envrc"))
}

// The files have few sizes and are made at once, so that many differ only by their inodes, which are used again.
func TestRandomChangesAreUndoneInAnyOrder(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		top, err := filepath.EvalSymlinks(t.TempDir())
		require.NoError(rt, err)
		defer os.RemoveAll(top)
		f := newFolder(rt, top)
		f.hostWrite("a", "aaaa", "b", "d/a")
		f.hostWrite("c", "cccc", "e/c")
		f.hostWrite("d/b", "bbbb")
		f.hostWrite("d/c", strings.Repeat("large", history.BlockSize/4), "e/b")
		protected := map[string]string{}
		for _, name := range []string{".envrc", ".vscode/a"} {
			f.hostWrite(name, "mine")
			protected[name] = f.describe(name)
		}
		for _, name := range []string{"a", "c", "d/b"} {
			require.NoError(rt, os.Chtimes(f.path(name), time.Unix(0, 0), time.Unix(0, 0)))
		}

		states := map[int]map[string]string{}
		for range rapid.IntRange(2, 12).Draw(rt, "commands") {
			state := f.state()
			if len(states) > 0 && rapid.Bool().Draw(rt, "undoes") {
				to := rapid.SampledFrom(slices.Sorted(maps.Keys(states))).Draw(rt, "to")
				require.Empty(rt, f.undo(to))
				require.Equal(rt, states[to], f.state())
			} else {
				f.command(func(g guest) {
					for range rapid.IntRange(1, 8).Draw(rt, "changes") {
						rt.Log(randomChange(rt, g))
					}
					require.NoError(rt, prune.Layer(g.fs.FS, g.root))
				})
			}
			states[len(states)+1] = state
			for name, want := range protected {
				require.Equal(rt, want, f.describe(name), name)
			}
		}

		mine := editAtRandom(rt, f)
		f.undo(rapid.IntRange(1, len(states)).Draw(rt, "last undo"))
		for name, want := range mine {
			require.Equal(rt, want, f.describe(name), name)
		}
	})
}

var randomNames = rapid.SampledFrom([]string{
	"a", "b", "c", "d", "e", "d/a", "d/b", "d/c", "e/a", "e/b", "e/c",
	".envrc", "d/.envrc", "e/.envrc", ".vscode", ".vscode/a", ".vscode/b", ".idea", ".idea/a",
})

// editAtRandom makes some files of the host's, or writes them in place, and describes them.
func editAtRandom(t *rapid.T, f folder) map[string]string {
	mine := map[string]string{}
	for _, name := range rapid.SliceOfN(randomNames, 1, 4).Draw(t, "edited") {
		dir, err := filepath.EvalSymlinks(filepath.Dir(f.path(name)))
		info, _ := os.Lstat(f.path(name))
		isFile := err == nil && dir == filepath.Dir(f.path(name)) && (info == nil || info.Mode().IsRegular())
		if isFile && os.WriteFile(f.path(name), []byte("my own edit"), 0o644) == nil {
			mine[name] = f.describe(name)
		}
	}
	return mine
}

// randomChange often fails, as for a name that is absent.
func randomChange(t *rapid.T, g guest) error {
	places := rapid.SampledFrom([]uint64{0, 0, 4, history.BlockSize + 1})
	calls := rapid.SampledFrom([]string{
		"write", "write", "truncate", "chmod", "backdate", "create", "mkdir", "symlink", "link", "rename", "exchange",
		"remove",
	})
	name := randomNames.Draw(t, "name")
	switch calls.Draw(t, "call") {
	case "write":
		return g.write(name, places.Draw(t, "offset"), rapid.StringMatching("[x-z]{4}").Draw(t, "text"))
	case "truncate":
		return g.truncate(name, places.Draw(t, "size"))
	case "chmod":
		return g.chmod(name, rapid.SampledFrom([]uint32{0o700, 0o755, 0o555}).Draw(t, "mode"))
	case "backdate":
		return g.backdate(name)
	case "symlink":
		return g.symlink(randomNames.Draw(t, "target"), name)
	case "exchange":
		return g.move(name, randomNames.Draw(t, "other name"), files.Rename_exchange)
	case "create":
		return g.create(name)
	case "mkdir":
		return g.mkdir(name)
	case "link":
		return g.link(name, randomNames.Draw(t, "new name"))
	case "rename":
		return g.rename(name, randomNames.Draw(t, "new name"))
	default:
		return g.remove(name)
	}
}
