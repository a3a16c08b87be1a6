package history

import (
	"slices"

	"quoll/fsd/internal/tree"
)

// This file joins what the logs say of one file or path, and finishes the records that a killed fsd left marked.

// logTimes say when a log was made and last written, in nanoseconds. The start is that of its checkpoint's last log.
type logTimes struct{ start, end int64 }

// mayHaveMade tells the result of a log's last change from a later edit of the host's. No file and a directory have no
// time, and always pass.
func (t logTimes) mayHaveMade(version Stamp) bool {
	return version.Modified <= t.end+int64(tree.ClockSlack)
}

// finish takes a version of a marked file's inode for how it was left, if it can be that.
func (f *File) finish(version Stamp) {
	if version.Kind() == f.Last.Kind() && f.times.mayHaveMade(version) {
		f.Last = version
	}
}

func (p *Past) joinVersions() {
	p.unfinished = map[uint64]*File{}
	later := map[Stamp]*File{}
	laterOfInode := map[uint64]Stamp{}
	for _, f := range slices.Backward(p.files) {
		if f.Last.Kind() == tree.Dir {
			continue
		}
		if version, isSeenAgain := laterOfInode[f.Last.Inode]; f.IsChanging && isSeenAgain {
			f.finish(version)
		} else if f.IsChanging {
			p.unfinished[f.Last.Inode] = f
		}
		f.next = later[f.Last]
		laterOfInode[f.Last.Inode] = f.First
		if f.First == (Stamp{}) {
			// An undo gives a new file an old time, and it may get a removed file's inode too. It is not that file.
			delete(later, f.Last)
		} else {
			later[f.First] = f
		}
	}
}

// isUnfinished reports whether the path may have another file than After says. A directory is known only by its path,
// so a change to its mode counts as that.
func (c *Change) isUnfinished() bool {
	return c.isChanging || c.After != nil && c.After.IsChanging && c.After.Last.Kind() == tree.Dir
}

// finish takes what the path was next seen to have for what the change left there, if it can be that.
func (c *Change) finish(version Stamp) {
	if c.isUnfinished() && !c.After.Became(version) && c.times.mayHaveMade(version) {
		c.After = &File{fileRecord: fileRecord{Last: version}, times: c.times}
	}
}

func (p *Past) joinChanges() {
	for _, changes := range p.Paths {
		for i := range len(changes) - 1 {
			changes[i].finish(changes[i+1].Before.Was())
		}
	}
}

func (p *Past) findLinked() {
	for _, first := range p.files {
		if !first.HasOtherNames || first.First.Kind() != tree.File || first.linked != nil {
			continue
		}
		p.Linked = append(p.Linked, first)
		for f := first; f != nil && f.linked == nil; f = f.next {
			f.linked = first
		}
	}
}

// Unfinished returns the paths at which a change may have been made and not recorded. Each needs Finish.
func (p *Past) Unfinished() []string {
	var paths []string
	for path, changes := range p.Paths {
		last := changes[len(changes)-1]
		if last.isUnfinished() || p.unfinished[last.After.Latest().Inode] != nil {
			paths = append(paths, path)
		}
	}
	return paths
}

// Finish tells the past what a path has now.
func (p *Past) Finish(path string, now Stamp) {
	if f := p.unfinished[now.Inode]; f != nil {
		f.finish(now)
	}
	if changes := p.Paths[path]; len(changes) > 0 {
		changes[len(changes)-1].finish(now)
	}
}
