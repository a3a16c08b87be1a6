// Package undo takes a writable share back to a checkpoint. It runs in an fsd that has no guest, and makes each change
// through package live, as a guest's would be made. So what it restores is checked, may be held, and is itself
// recorded.
//
// It distrusts the history, whose paths and contents a guest has chosen.
package undo

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"strings"

	"quoll/fsd/internal/history"
	"quoll/fsd/internal/live"
	"quoll/fsd/internal/protect"
	"quoll/fsd/internal/tree"
	"quoll/fsd/internal/vfs"
)

// The reasons for which a path is left as it is.
const (
	reasonHostChanged = "you have changed it since"
	reasonHostRemoved = "you have removed it since"
	reasonNoContents  = "it was moved or partly rewritten, and you have changed it since"
	reasonHoldsOthers = "it holds files that stay"
	reasonNoDirectory = "a file that stays is in the place of its folder"
)

// A step is what is to become of one path.
type step struct {
	path string
	now  history.Stamp

	// want is nil if there is to be nothing.
	want *history.File

	// isPartial says that want is the host's own later version, and not that of the checkpoint.
	isPartial bool

	// problem, if set, says why the path is left as it is.
	problem string
}

// A planner compares a share with its past.
type planner struct {
	fs    *vfs.FS
	share *vfs.Share
	past  *history.Past

	// now has what is at each path of the past, and places a path for each such version.
	now    map[string]history.Stamp
	places map[history.Stamp]string

	linked []*linkedFile

	buffers [2][]byte
}

func newPlanner(fs *vfs.FS, past *history.Past) *planner {
	p := &planner{fs: fs, share: fs.Roots[0].Share, past: past}
	p.now = map[string]history.Stamp{}
	p.places = map[history.Stamp]string{}
	p.buffers = [2][]byte{make([]byte, history.BlockSize), make([]byte, history.BlockSize)}
	for _, name := range past.Unfinished() {
		if now, err := p.stampAt(name); err == nil {
			past.Finish(name, now)
		}
	}
	p.findLinked()
	return p
}

// withEntry calls use with what the guest would find at a path.
func (p *planner) withEntry(name string, use func(tree.Entry, *tree.Stat) error) error {
	names := strings.Split(name, "/")
	last := len(names) - 1
	return p.share.WithDirAt(names[:last], vfs.ToRead, func(d *vfs.Dir) error {
		e, stat, err := d.Find(names[last])
		if err != nil {
			return err
		}
		return use(e, stat)
	})
}

// stampAt returns the zero Stamp for a path that has nothing.
func (p *planner) stampAt(name string) (now history.Stamp, _ error) {
	err := p.withEntry(name, func(_ tree.Entry, stat *tree.Stat) error {
		now = history.StampOf(stat)
		return nil
	})
	if isAbsent(err) {
		return now, nil
	}
	return now, err
}

// plan returns the steps in the order of their paths.
func (p *planner) plan() []step {
	paths := slices.Sorted(maps.Keys(p.past.Paths))
	problems := map[string]string{}
	for _, name := range paths {
		now, err := p.stampAt(name)
		if err != nil {
			problems[name] = "it cannot be read: " + err.Error()
		} else if now != (history.Stamp{}) {
			p.now[name] = now
			p.places[now] = name
		}
	}
	var steps []step
	for _, name := range paths {
		if problem := problems[name]; problem != "" {
			steps = append(steps, step{path: name, problem: problem})
		} else if s, differs := p.stepFor(name); differs {
			steps = append(steps, s)
		}
	}
	return p.checkDirs(p.spareRepositories(steps))
}

func (p *planner) stepFor(name string) (step, bool) {
	changes := p.past.Paths[name]
	last := changes[len(changes)-1]

	// The guest's changes are taken back only as far as the host's last.
	first := len(changes) - 1
	for first > 0 && !changes[first].HostEdited &&
		p.leadsTo(name, changes[first-1].After, changes[first].Before.Was()) {
		first--
	}
	s := step{path: name, now: p.now[name], want: changes[first].Before.Earliest()}
	s.isPartial = first > 0 || changes[first].HostEdited
	kind := s.want.Was().Kind()
	if kind != tree.File && kind != tree.Dir && kind != tree.Symlink {
		s.want = nil // Only the host can make a socket or a pipe.
	}
	if p.isAsWanted(s) {
		s.problem = reasonHostChanged
		return s, s.isPartial && !p.isAsWanted(step{path: name, now: s.now, want: changes[0].Before.Earliest()})
	}

	switch {
	case p.leadsTo(name, last.After, s.now):
		if _, found := p.restOf(s.want); !found {
			s.problem = reasonNoContents
		}
	case s.now == history.Stamp{}:
		s.problem = reasonHostRemoved
	default:
		s.problem = reasonHostChanged
	}
	return s, true
}

// leadsTo reports whether what the guest left at a path has become that version with no edit of the host's.
func (p *planner) leadsTo(name string, left *history.File, version history.Stamp) bool {
	if left.Became(version) || history.IsRefreshed(name, left.Latest(), version) {
		return true
	}
	// A held file is dropped once it is the same as the host's. That one is then alike, protected, and no newer.
	held := left.Latest()
	if version.Kind() == tree.Dir || version.Mode != held.Mode || version.Size != held.Size ||
		!left.WasLeftAfter(version) {
		return false
	}
	defer p.fs.ReleaseRootLocks()
	names := strings.Split(name, "/")
	last := len(names) - 1
	err := p.share.WithDirAt(names[:last], vfs.ToChange, func(d *vfs.Dir) error {
		return d.Location.Child(names[last]).CheckRemove(d.HostEntry(names[last]), version.Kind())
	})
	_, isProtected := errors.AsType[*protect.Refusal](err)
	return isProtected
}

// restOf returns the path of the file that has the contents which were not kept, or "" if none is needed.
func (p *planner) restOf(want *history.File) (name string, found bool) {
	if want == nil {
		return "", true
	}
	rest, isNeeded := want.Rest()
	if !isNeeded {
		return "", true
	}
	name, found = p.places[rest]
	return name, found
}

// isAsWanted goes by the mode and the contents.
func (p *planner) isAsWanted(s step) bool {
	was := s.want.Was()
	if s.now.Mode != was.Mode || s.now.Size != was.Size {
		return false
	}
	if was.Size == 0 || s.now == was && s.want.IsIntact() {
		return true
	}
	restName, found := p.restOf(s.want)
	return found && p.hasWanted(s.path, s.want, restName)
}

// hasWanted reports whether a file of the wanted size has the wanted contents. restName is from restOf.
func (p *planner) hasWanted(name string, want *history.File, restName string) bool {
	isSame := false
	err := p.withContents(name, func(current history.Source) error {
		return p.withContents(restName, func(rest history.Source) error {
			isSame = p.hasContents(current, want, rest)
			return nil
		})
	})
	return err == nil && isSame
}

// withContents calls use with the contents of a file or symlink, or with nil if the path is empty.
func (p *planner) withContents(name string, use func(history.Source) error) error {
	if name == "" {
		return use(nil)
	}
	return p.withEntry(name, func(e tree.Entry, stat *tree.Stat) error {
		if stat.Kind() == tree.Symlink {
			target, err := e.ReadLink()
			if err != nil {
				return err
			}
			return use(live.LinkText(target))
		}
		file, _, err := e.OpenRegular()
		if err != nil {
			return err
		}
		defer file.Close()
		return use(tree.Reader(file.Fd()))
	})
}

// hasContents reads only the blocks in which either file may have anything but zeros.
func (p *planner) hasContents(current history.Source, want *history.File, rest history.Source) bool {
	size := want.Was().Size
	for _, offset := range slices.Concat(want.Blocks(), dataBlocks(current, size), dataBlocks(rest, size)) {
		wanted, err := want.ReadBlock(p.buffers[0], offset, rest)
		if err != nil {
			return false
		}
		found := p.buffers[1][:len(wanted)]
		if read, _ := current.ReadAt(found, offset); read != len(found) || !bytes.Equal(found, wanted) {
			return false
		}
	}
	return true
}

// dataBlocks returns the offsets, below size, of the blocks that are not holes.
func dataBlocks(file history.Source, size int64) []int64 {
	if file == nil {
		return nil
	}
	var offsets []int64
	offset, found := file.NextData(0)
	for found && offset < size {
		offset = offset / history.BlockSize * history.BlockSize
		offsets = append(offsets, offset)
		offset, found = file.NextData(offset + history.BlockSize)
	}
	return offsets
}
