package undo

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/history"
	"quoll/fsd/internal/live"
	"quoll/fsd/internal/protect"
	"quoll/fsd/internal/prune"
	"quoll/fsd/internal/tree"
	"quoll/fsd/internal/vfs"
	"quoll/internal/diskspace"
	"quoll/schemas/files"
	"quoll/schemas/fsdjob"
)

// An undoer undoes one share.
type undoer struct {
	fs         *live.FS
	root       *vfs.Node
	historyDir int
	request    fsdjob.Undo

	// unlocked has the modes of the read-only directories that have been made writable.
	unlocked map[string]uint32

	// hasLinked says that a file with several names is to be restored in place.
	hasLinked bool
}

// Run serves a request about a share whose history is in a directory, and gives its answers to send.
func Run(share vfs.Share, historyDir int, request fsdjob.Undo, send func(fsdjob.Change) error) error {
	fs, err := vfs.New([]vfs.Share{share}, func(*vfs.Node) {})
	if err != nil {
		return err
	}
	fs.Quota.Limit = request.LayerBytes
	u := &undoer{
		fs:         &live.FS{FS: fs, MayHold: true, OnHold: func(*vfs.Share, *protect.Refusal) {}},
		root:       fs.Roots[0],
		historyDir: historyDir,
		request:    request,
		unlocked:   map[string]uint32{},
	}
	if request.As == 0 {
		return u.withPlanner(func(p *planner) error { return report(p.plan(), send) })
	}
	u.root.Share.History, err = history.NewRecorderFor(historyDir, int(request.As))
	if err != nil {
		return err
	}
	defer u.root.Share.History.Close()
	if err := u.withPlanner(u.keepAll); err != nil {
		return err
	}
	// A later plan finds in the history what the first would have read from files that are about to go.
	var failed []step
	if u.hasLinked {
		err := u.withPlanner(func(p *planner) error {
			failed = u.restoreLinked(p)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return u.withPlanner(func(p *planner) error {
		steps := p.plan()
		u.carryOut(p, steps)
		_ = prune.Layer(fs, u.root) // What is left only hides the host's later changes.
		return errors.Join(u.root.Share.Held.SignalChange(), report(append(steps, failed...), send))
	})
}

func (u *undoer) withPlanner(use func(*planner) error) error {
	past, err := history.Read(u.historyDir, int(u.request.To))
	if err != nil {
		return err
	}
	defer past.Close()
	return use(newPlanner(u.fs.FS, past))
}

func report(steps []step, send func(fsdjob.Change) error) error {
	for _, s := range steps {
		change := fsdjob.Change{
			Path:    s.path,
			Before:  fsdjob.State{Mode: s.now.Mode, Hash: fmt.Sprint(s.now.Inode, s.now.Size, s.now.Modified)},
			After:   fsdjob.State{Mode: s.want.Was().Mode},
			Merged:  s.isPartial,
			Problem: s.problem,
		}
		if err := send(change); err != nil {
			return err
		}
	}
	return nil
}

// keepAll puts in the history all that the plan would destroy or read, and checks that there is room for the rest.
// It changes nothing in the share.
func (u *undoer) keepAll(p *planner) error {
	steps := p.plan()
	if err := u.keepLinked(p); err != nil {
		return err
	}
	var needed int64
	for _, s := range steps {
		if s.problem != "" {
			continue
		}
		rest, _ := p.restOf(s.want)
		for _, name := range []string{s.path, rest} {
			if err := u.keep(name); err != nil {
				return err
			}
		}
		if s.want != nil {
			stored := int64(len(s.want.Blocks())) * history.BlockSize
			needed += min(s.want.Was().Size, stored+p.now[rest].Size)
		}
	}
	if usage, err := diskspace.Measure(u.root.Share.FD); err == nil && usage.Reserve > 0 && usage.Free < needed {
		return fmt.Errorf("its files need %d MiB: %w", needed>>20+1, unix.ENOSPC)
	}
	return nil
}

func (u *undoer) keep(name string) error {
	if name == "" {
		return nil
	}
	defer u.fs.EndRequest()
	names := strings.Split(name, "/")
	last := len(names) - 1
	err := u.root.Share.WithDirAt(names[:last], vfs.ToRead, func(d *vfs.Dir) error { return u.fs.Keep(d, names[last]) })
	if errors.Is(err, unix.ENOSPC) {
		return fmt.Errorf("no copy of %s can be kept: %w", name, unix.ENOSPC)
	}
	return nil // Any other error comes again when the path is changed, and is reported with it.
}

// carryOut goes on after a step that fails, and gives that step the problem.
func (u *undoer) carryOut(p *planner, steps []step) {
	try := func(s *step, change func(dir *vfs.Node, name string) error) {
		if s.problem != "" {
			return
		}
		err := u.inParent(s.path, change)
		u.fs.EndRequest()
		if err != nil {
			s.problem = "it cannot be restored: " + err.Error()
		}
	}
	for i, s := range slices.Backward(steps) {
		if s.removes() {
			try(&steps[i], func(dir *vfs.Node, name string) error { return u.remove(dir, name, s.now) })
		}
	}
	for i, s := range steps {
		if s.want != nil {
			try(&steps[i], func(dir *vfs.Node, name string) error { return u.restore(p, s, dir, name) })
		}
	}
	for _, s := range steps {
		if s.problem == "" && s.want.Was().Kind() == tree.Dir {
			u.unlocked[s.path] = s.want.Was().Mode
		}
	}
	errs := u.setDirModes()
	for i, s := range steps {
		if err := errs[s.path]; err != nil && s.problem == "" && s.want != nil {
			steps[i].problem = "its mode cannot be restored: " + err.Error()
		}
	}
}

func (u *undoer) remove(dir *vfs.Node, name string, expected history.Stamp) error {
	return dir.WithDir(vfs.ToChange, func(d *vfs.Dir) error {
		if err := checkUnchanged(d, name, expected); err != nil {
			return err
		}
		return u.fs.Remove(d, name, expected.Kind() == tree.Dir)
	})
}

var errChangedMeanwhile = errors.New("it has been changed meanwhile")

func checkUnchanged(d *vfs.Dir, name string, expected history.Stamp) error {
	_, stat, err := d.Find(name)
	if err != nil {
		return err
	}
	if expected.Kind() != tree.Dir && history.StampOf(stat) != expected {
		return errChangedMeanwhile
	}
	return nil
}

func (u *undoer) restore(p *planner, s step, dir *vfs.Node, name string) error {
	was := s.want.Was()
	isFree := s.now == history.Stamp{} || s.removes()
	if was.Kind() == tree.Dir {
		if !isFree {
			return nil
		}
		return dir.WithDir(vfs.ToChange, func(d *vfs.Dir) error { return u.fs.Mkdir(d, name, was.Mode|unix.S_IRWXU) })
	}
	how := files.Rename_keep
	if !isFree {
		how = files.Rename_replace
		err := dir.WithDir(vfs.ToRead, func(d *vfs.Dir) error { return checkUnchanged(d, name, s.now) })
		if err != nil {
			return err
		}
	}
	return u.fs.Put(dir, name, p.wholeOf(s.want), how)
}

func (p *planner) wholeOf(want *history.File) live.Whole {
	was := want.Was()
	whole := live.Whole{Mode: was.Mode, Size: was.Size, Modified: was.Modified}
	whole.Blocks = func(write func(int64, []byte) error) error {
		if _, isNeeded := want.Rest(); isNeeded {
			return errChangedMeanwhile // keepAll has kept the rest, unless so.
		}
		for _, offset := range want.Blocks() {
			block, err := want.ReadBlock(p.buffers[0], offset, nil)
			if err != nil {
				return err
			}
			if err := write(offset, block); err != nil {
				return err
			}
		}
		return nil
	}
	return whole
}

// inParent calls use with the directory that holds a path. It makes that directory if it is missing, and writable.
func (u *undoer) inParent(name string, use func(dir *vfs.Node, name string) error) error {
	dir := u.root
	names := strings.Split(name, "/")
	last := len(names) - 1
	for _, childName := range names[:last] {
		child, err := u.lookUp(dir, childName)
		if errors.Is(err, unix.ENOENT) {
			err = dir.WithDir(vfs.ToChange, func(d *vfs.Dir) error { return u.fs.Mkdir(d, childName, 0o755) })
			if err == nil {
				child, err = u.lookUp(dir, childName)
			}
		}
		if err != nil {
			return err
		}
		defer u.fs.Forget(child.ID, 1)
		dir = child
	}
	if stat, err := dir.Stat(); err == nil && dir != u.root && stat.FullMode()&unix.S_IWUSR == 0 {
		u.unlocked[path.Dir(name)] = stat.FullMode()
		_ = u.fs.SetMode(dir, stat.FullMode()|unix.S_IWUSR, nil) // If this fails, so does the change.
	}
	return use(dir, names[last])
}

// lookUp counts a reference.
func (u *undoer) lookUp(dir *vfs.Node, name string) (n *vfs.Node, _ error) {
	err := dir.WithDir(vfs.ToRead, func(d *vfs.Dir) error {
		e, stat, err := d.Find(name)
		if err == nil {
			n, err = u.fs.Remember(d, e, stat)
		}
		return err
	})
	return n, err
}

// withNode calls use with what is at a path.
func (u *undoer) withNode(name string, use func(*vfs.Node) error) error {
	defer u.fs.EndRequest()
	n := u.root
	for childName := range strings.SplitSeq(name, "/") {
		child, err := u.lookUp(n, childName)
		if err != nil {
			return err
		}
		defer u.fs.Forget(child.ID, 1)
		n = child
	}
	return use(n)
}

// setDirModes gives each directory its own mode, now that all is in it. It returns the errors by path.
func (u *undoer) setDirModes() map[string]error {
	errs := map[string]error{}
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(u.unlocked))) {
		mode := u.unlocked[name]
		errs[name] = u.withNode(name, func(n *vfs.Node) error {
			stat, err := n.Stat()
			if err != nil || n.Kind != tree.Dir || tree.Permissions(stat.FullMode()) == tree.Permissions(mode) {
				return err
			}
			return u.fs.SetMode(n, mode, nil)
		})
	}
	return errs
}
