package undo

import (
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"quoll/fsd/internal/history"
	"quoll/fsd/internal/layer"
	"quoll/fsd/internal/live"
	"quoll/fsd/internal/protect"
	"quoll/fsd/internal/tree"
	"quoll/fsd/internal/vfs"
	"quoll/schemas/files"
	"quoll/schemas/fsdjob"
)

// A folder is a live share, whose guest calls package live with no server in between.
type folder struct {
	require.TestingT

	// top holds share, layer and history, and files that are outside the share.
	top string
}

func newFolder(t require.TestingT, top string) folder {
	for _, name := range []string{"share", "layer", "history"} {
		require.NoError(t, os.Mkdir(filepath.Join(top, name), 0o755))
	}
	return folder{t, top}
}

// path takes a name from the share's root.
func (f folder) path(name string) string { return filepath.Join(f.top, "share", name) }

// hostWrite makes a file, or changes it in place, and gives it more names.
func (f folder) hostWrite(name, text string, links ...string) {
	require.NoError(f, os.MkdirAll(path.Dir(f.path(name)), 0o755))
	require.NoError(f, os.WriteFile(f.path(name), []byte(text), 0o644))
	for _, link := range links {
		require.NoError(f, os.MkdirAll(path.Dir(f.path(link)), 0o755))
		require.NoError(f, os.Link(f.path(name), f.path(link)))
	}
}

// describe returns the mode and contents of a file of the host's.
func (f folder) describe(name string) string {
	return f.describeEntry(tree.Entry{Dir: unix.AT_FDCWD, Name: f.path(name)})
}

func (f folder) describeEntry(e tree.Entry) string {
	stat, err := e.Stat()
	require.NoError(f, err)
	var data []byte
	switch stat.Kind() {
	case tree.Symlink:
		data, err = e.ReadLink()
		require.NoError(f, err)
	case tree.File:
		file, _, err := e.OpenRegular()
		require.NoError(f, err)
		defer file.Close()
		data, err = io.ReadAll(file)
		require.NoError(f, err)
	}
	return fmt.Sprintf("%o %d %.20q %x", stat.FullMode(), len(data), data, crc32.ChecksumIEEE(data))
}

// state describes all that the guest sees in the share.
func (f folder) state() map[string]string {
	state := map[string]string{}
	var describeDir func(d *vfs.Dir) error
	describeDir = func(d *vfs.Dir) error {
		return d.Each(func(e tree.Entry, stat *tree.Stat) error {
			state[strings.Join(d.PathOf(e.Name), "/")] = f.describeEntry(e)
			if stat.Kind() != tree.Dir {
				return nil
			}
			return d.Share.WithDirAt(d.PathOf(e.Name), vfs.ToRead, describeDir)
		})
	}
	f.withShare(func(share vfs.Share, _ int) {
		share.Rules = protect.Rules{}
		served, err := vfs.New([]vfs.Share{share}, func(*vfs.Node) {})
		require.NoError(f, err)
		require.NoError(f, served.Roots[0].WithDir(vfs.ToRead, describeDir))
	})
	return state
}

func (f folder) newCheckpoint() int {
	numbers, err := os.ReadDir(filepath.Join(f.top, "history"))
	require.NoError(f, err)
	number := len(numbers) + 1
	require.NoError(f, os.Mkdir(filepath.Join(f.top, "history", strconv.Itoa(number)), 0o700))
	return number
}

func (f folder) withShare(use func(share vfs.Share, historyDir int)) {
	dirs := map[string]int{}
	for _, name := range []string{"share", "layer", "history"} {
		dir, err := os.Open(filepath.Join(f.top, name))
		require.NoError(f, err)
		defer dir.Close()
		dirs[name] = int(dir.Fd())
	}
	held, err := layer.Open(dirs["layer"], "test")
	require.NoError(f, err)
	defer held.Close()
	use(vfs.Share{FD: dirs["share"], Writable: true, Held: held, Rules: protect.Rules{Protect: true}}, dirs["history"])
}

// run returns each path of the answer with its problem.
func (f folder) run(request fsdjob.Undo) map[string]string {
	request.LayerBytes = 1 << 30
	steps := map[string]string{}
	f.withShare(func(share vfs.Share, historyDir int) {
		require.NoError(f, Run(share, historyDir, request, func(step fsdjob.Change) error {
			steps[step.Path] = step.Problem
			return nil
		}))
	})
	return steps
}

func (f folder) preview(to int) map[string]string { return f.run(fsdjob.Undo{To: uint32(to)}) }

// undo returns the problems.
func (f folder) undo(to int) []string {
	var problems []string
	for name, problem := range f.run(fsdjob.Undo{To: uint32(to), As: uint32(f.newCheckpoint())}) {
		if problem != "" {
			problems = append(problems, name+": "+problem)
		}
	}
	return problems
}

func (f folder) list(since int) fsdjob.ChangedFiles {
	var listing fsdjob.ChangedFiles
	f.withShare(func(share vfs.Share, historyDir int) {
		require.NoError(f, List(share, historyDir, since, func(sent fsdjob.ChangedFiles) error {
			listing = sent
			return nil
		}))
	})
	return listing
}

// A guest changes a folder. Its methods return the errors of the calls that they stand for.
type guest struct{ *undoer }

// command makes a checkpoint, and then a guest's changes.
func (f folder) command(change func(guest)) {
	f.newCheckpoint()
	f.withShare(func(share vfs.Share, historyDir int) {
		share.History = history.NewRecorder(historyDir, 1<<30)
		defer share.History.Close()
		served, err := vfs.New([]vfs.Share{share}, func(*vfs.Node) {})
		require.NoError(f, err)
		served.Quota.Limit = 1 << 30
		change(guest{&undoer{
			fs:   &live.FS{FS: served, MayHold: true, OnHold: func(*vfs.Share, *protect.Refusal) {}},
			root: served.Roots[0],
		}})
		require.NoError(f, served.CloseAll())
	})
}

func (g guest) withParent(name string, use func(*vfs.Node) error) error {
	if path.Dir(name) != "." {
		return g.withNode(path.Dir(name), use)
	}
	defer g.fs.EndRequest()
	return use(g.root)
}

func (g guest) withName(name string, use func(d *vfs.Dir, name string) error) error {
	return g.withParent(name, func(dir *vfs.Node) error {
		return dir.WithName([]byte(path.Base(name)), vfs.ToChange, use)
	})
}

func (g guest) create(name string) error {
	return g.withName(name, func(d *vfs.Dir, name string) error {
		h, _, err := g.fs.Create(d, name, files.Access_write, 0o644)
		if err != nil {
			return err
		}
		defer g.fs.Forget(h.Node.ID, 1)
		return g.fs.Close(h)
	})
}

// withFile keeps a file open for writing.
func (g guest) withFile(name string, use func(*vfs.Handle) error) error {
	return g.withNode(name, func(n *vfs.Node) error {
		h, err := g.fs.Open(n, files.Access_write)
		if err != nil {
			return err
		}
		defer g.fs.Close(h)
		g.fs.EndRequest()
		return use(h)
	})
}

func (g guest) writeTo(h *vfs.Handle, offset uint64, text string) error {
	const appending = false
	_, err := g.fs.Write(h, offset, []byte(text), appending)
	return err
}

func (g guest) write(name string, offset uint64, text string) error {
	return g.withFile(name, func(h *vfs.Handle) error { return g.writeTo(h, offset, text) })
}

func (g guest) truncate(name string, size uint64) error {
	return g.withNode(name, func(n *vfs.Node) error { return g.fs.Truncate(n, size, func(*vfs.Node) {}) })
}

func (g guest) chmod(name string, mode uint32) error {
	return g.withNode(name, func(n *vfs.Node) error { return g.fs.SetMode(n, mode, nil) })
}

// backdate gives a file the time that all such files have, as an archive that is made to be reproducible does.
func (g guest) backdate(name string) error {
	return g.withNode(name, func(n *vfs.Node) error {
		stat, err := n.Stat()
		if err != nil {
			return err
		}
		return g.fs.SetMode(n, stat.FullMode(), new(int64))
	})
}

func (g guest) symlink(target, name string) error {
	return g.withName(name, func(d *vfs.Dir, name string) error { return g.fs.Symlink(d, name, target) })
}

func (g guest) mkdir(name string) error {
	return g.withName(name, func(d *vfs.Dir, name string) error { return g.fs.Mkdir(d, name, 0o755) })
}

func (g guest) link(old, name string) error {
	return g.withNode(old, func(n *vfs.Node) error {
		return g.withName(name, func(d *vfs.Dir, name string) error { return g.fs.Link(d, name, n.ID) })
	})
}

func (g guest) rename(old, name string) error { return g.move(old, name, files.Rename_replace) }

func (g guest) move(old, name string, how files.Rename) error {
	return g.withParent(name, func(to *vfs.Node) error {
		return g.withName(old, func(d *vfs.Dir, old string) error {
			return g.fs.Rename(d, old, to, []byte(path.Base(name)), how)
		})
	})
}

func (g guest) remove(name string) error {
	return g.withName(name, func(d *vfs.Dir, name string) error {
		_, stat, err := d.Find(name)
		if err != nil {
			return err
		}
		return g.fs.Remove(d, name, stat.Kind() == tree.Dir)
	})
}
