package undo

import (
	"strings"

	"quoll/fsd/internal/history"
	"quoll/fsd/internal/tree"
	"quoll/fsd/internal/vfs"
)

// A change through one hard link shows under all, and the history has only the name that was used. So the share is
// searched for the others. Such a file is restored in place, which also reaches its links outside the share.

// A linkedFile is one of history.Past.Linked that is still in the share as the guest left it.
type linkedFile struct {
	want *history.File
	now  history.Stamp

	// names are those in the share, of so many in all.
	names []string
	links uint64
}

// findLinked sets p.linked, and adds the names that the past lacks to it.
func (p *planner) findLinked() {
	if len(p.past.Linked) == 0 {
		return
	}
	byInode := map[uint64][]*linkedFile{}
	for _, want := range p.past.Linked {
		inode := want.Latest().Inode
		byInode[inode] = append(byInode[inode], &linkedFile{want: want})
	}
	visit := func(name string, stat *tree.Stat) {
		now := history.StampOf(stat)
		for _, f := range byInode[now.Inode] {
			p.past.Finish(name, now)
			if f.want.Latest() == now {
				p.addName(f, name, stat)
				return
			}
		}
	}
	// What cannot be read is as far out of reach as what is outside the share.
	_ = p.share.WithDirAt(nil, vfs.ToRead, func(d *vfs.Dir) error { return eachFile(d, visit) })
}

func (p *planner) addName(f *linkedFile, name string, stat *tree.Stat) {
	if len(f.names) == 0 {
		p.linked = append(p.linked, f)
	}
	f.names = append(f.names, name)
	f.now = history.StampOf(stat)
	f.links = stat.Links()
	p.places[f.now] = name
	if p.past.Paths[name] == nil {
		p.past.Paths[name] = []history.Change{{Before: f.want, After: f.want}}
	}
}

// eachFile visits the regular files under a directory, and passes over each directory there that cannot be read.
func eachFile(d *vfs.Dir, visit func(name string, stat *tree.Stat)) error {
	return d.Each(func(e tree.Entry, stat *tree.Stat) error {
		if stat.Kind() == tree.File {
			visit(strings.Join(d.PathOf(e.Name), "/"), stat)
		}
		if stat.Kind() != tree.Dir || len(d.Location.Path) >= tree.MaxDepth {
			return nil
		}
		if child, err := d.OpenChild(e.Name, vfs.ToRead); err == nil {
			_ = eachFile(child, visit)
			child.Close()
		}
		return nil
	})
}

// changedLinked returns the linked files that are not as wanted.
func (p *planner) changedLinked() []*linkedFile {
	var changed []*linkedFile
	for _, f := range p.linked {
		if !p.isAsWanted(step{path: f.names[0], now: f.now, want: f.want}) {
			changed = append(changed, f)
		}
	}
	return changed
}

// keepLinked is keepAll for the linked files.
func (u *undoer) keepLinked(p *planner) error {
	for _, f := range p.changedLinked() {
		u.hasLinked = true
		if err := u.keep(f.names[0]); err != nil {
			return err
		}
	}
	return nil
}

// restoreLinked returns a step for each file whose links outside the share stay changed. If a file cannot be restored
// in place, its names in the share are restored as any others are.
func (u *undoer) restoreLinked(p *planner) []step {
	var failed []step
	for _, f := range p.changedLinked() {
		err := u.withNode(f.names[0], func(n *vfs.Node) error { return u.rewrite(p, f, n) })
		if err != nil && f.links > uint64(len(f.names)) {
			problem := "its hard link outside this folder cannot be restored: " + err.Error()
			failed = append(failed, step{path: f.names[0], now: f.now, want: f.want, problem: problem})
		}
	}
	return failed
}

func (u *undoer) rewrite(p *planner, f *linkedFile, n *vfs.Node) error {
	if _, needsRest := f.want.Rest(); needsRest {
		return errChangedMeanwhile // keepLinked has kept the rest, unless so.
	}
	whole := p.wholeOf(f.want)
	hasContents := f.now.Size == whole.Size && p.hasWanted(f.names[0], f.want, "")
	stat, err := n.Stat()
	if err != nil {
		return err
	}
	if history.StampOf(&stat) != f.now {
		return errChangedMeanwhile
	}
	if hasContents {
		return u.fs.SetMode(n, whole.Mode, &whole.Modified)
	}
	return u.fs.Rewrite(n, stat.FullMode(), whole)
}
