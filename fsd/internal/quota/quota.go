// Package quota bounds the disk space that all of a VM's layers take together. It distrusts the guest, which fills the
// layers, and can make parts of them unreadable or keep removed files open.
package quota

import (
	"time"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/tree"
	"quoll/internal/diskspace"
)

const (
	// EntryCost is the least that a name counts for, so that empty files cannot use up the host's inodes.
	EntryCost = 4096

	// After the layers have been measured, they are not measured again for this many times as long as that took.
	measurePause = 10

	// blockSize is the unit of Stat.Blocks.
	blockSize = 512
)

// A Quota counts each write as if it were new data, and measures the layers only when that count reaches the limit.
type Quota struct {
	// Limit is in bytes.
	Limit int64

	// Dirs are the layers' directories.
	Dirs []int

	// Unlinked returns the files of the layers that are open and have no name, which no walk would find.
	Unlinked func() []*tree.Stat

	used        int64
	available   int64 // on the host's disk, at the last Charge
	measured    bool
	nextMeasure time.Time
}

// Charge counts more bytes in the layer that holds dir. It fails with ENOSPC if they would pass the limit, or come out
// of the host's reserve of free space.
func (q *Quota) Charge(dir int, bytes int64) error {
	available, err := diskspace.Available(dir)
	if err != nil {
		return err
	}
	q.available = available
	if available < bytes {
		return unix.ENOSPC
	}
	if !q.measured || q.used+bytes > q.Limit {
		q.measure()
	}
	if q.used+bytes > q.Limit {
		return unix.ENOSPC
	}
	q.used += bytes
	return nil
}

// IsRoomy reports whether the last Charge has left room for all the writes that a guest may put off.
func (q *Quota) IsRoomy() bool {
	const room = 16 << 20
	return q.available >= room && q.used+room <= q.Limit
}

// Statfs describes the file system that holds dir as if it were only as large as the quota.
func (q *Quota) Statfs(dir int, stat *unix.Statfs_t) error {
	if err := unix.Fstatfs(dir, stat); err != nil {
		return err
	}
	available, err := diskspace.Available(dir)
	if err != nil {
		return err
	}
	q.measure()
	unit := max(uint64(stat.Bsize), 1)
	stat.Blocks = uint64(q.Limit) / unit
	stat.Bavail = uint64(max(0, min(available, q.Limit-q.used))) / unit
	return nil
}

// measure never lowers the count unless it has seen everything, since the guest can make a directory unreadable.
func (q *Quota) measure() {
	start := time.Now()
	if start.Before(q.nextMeasure) {
		return
	}
	var total tally
	for _, dir := range q.Dirs {
		total.addDir(dir, 0)
	}
	for _, stat := range q.Unlinked() {
		total.bytes += stat.Blocks * blockSize
	}
	if total.incomplete {
		total.bytes = max(total.bytes, q.used)
	}
	q.used = total.bytes
	q.measured = true
	q.nextMeasure = time.Now().Add(measurePause * time.Since(start))
}

// A tally is the size of what a walk could reach.
type tally struct {
	bytes      int64
	incomplete bool
}

func (t *tally) addDir(dir, depth int) {
	if depth > tree.MaxDepth {
		t.incomplete = true
		return
	}
	err := tree.Each(dir, func(e tree.Entry) error { return t.addEntry(e, depth) })
	if err != nil {
		t.incomplete = true
	}
}

func (t *tally) addEntry(e tree.Entry, depth int) error {
	stat, err := e.Stat()
	if tree.IsMissing(err) {
		return nil
	}
	if err != nil {
		return err
	}
	if stat.Kind() != tree.Dir {
		// Each of a file's names counts for a part of it.
		t.bytes += max(stat.Blocks*blockSize/max(int64(stat.Nlink), 1), EntryCost)
		return nil
	}
	t.bytes += max(stat.Blocks*blockSize, EntryCost)
	if dir, err := e.OpenDir(); err == nil {
		t.addDir(dir, depth+1)
		tree.Close(dir)
	} else {
		t.incomplete = true
	}
	return nil
}
