// Package guestcache tells whether what a guest has cached of a file is still the same as the host's file.
//
// A write through a mapping raises no event, and may leave even the file's times as they were. So fsd keeps a checksum
// of each read that it has answered. When the guest opens or locks the file, fsd reads those bytes again and compares.
// The guest chooses the reads, so the number of checksums is bounded.
package guestcache

import (
	"hash/maphash"
	"time"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/tree"
)

const (
	// MaxChecksums bounds what a guest can make fsd remember, at up to 250 bytes each. Past it, the guest is told to
	// drop its cache.
	MaxChecksums = 1 << 18

	// settleTime is longer than Linux leaves a page dirty. The next write through a mapping then changes the file's
	// times.
	settleTime = time.Minute
)

// A stamp holds the attributes that change with a file's contents.
type stamp struct{ size, modified, changed int64 }

func stampOf(stat *tree.Stat) stamp { return stamp{stat.Size, stat.Mtim.Nano(), stat.Ctim.Nano()} }

type extent struct {
	offset int64
	length int
}

// A File is what the guest may have cached of one file. The zero File says that it has nothing.
type File struct {
	reported  stamp // from the attributes that the guest last got
	checksums map[extent]uint64
	bytes     int
	unknown   bool // the guest may have bytes that the checksums do not cover

	// settled is set for a file such as a git pack, which is read-only and was found unchanged long after its last
	// change. While the file has this stamp, it is not read again.
	settled stamp
}

// NoteAttributes records the attributes that the guest is being sent.
func (f *File) NoteAttributes(stat *tree.Stat) { f.reported = stampOf(stat) }

// A Tracker keeps the checksums of all the Files of one guest within a limit.
type Tracker struct {
	// Limit is how many checksums may be kept.
	Limit int
	count int
}

// Count returns how many checksums are kept.
func (t *Tracker) Count() int { return t.count }

var checksumSeed = maphash.MakeSeed()

// NoteRead records the bytes that the guest is being sent.
func (t *Tracker) NoteRead(f *File, offset int64, data []byte) {
	if f.unknown || len(data) == 0 {
		return
	}
	where := extent{offset, len(data)}
	sum := maphash.Bytes(checksumSeed, data)
	old, known := f.checksums[where]
	if known && old == sum {
		return
	}
	if known || t.count >= t.Limit {
		t.Forget(f)
		return
	}
	if f.checksums == nil {
		f.checksums = map[extent]uint64{}
	}
	f.checksums[where] = sum
	f.bytes += len(data)
	t.count++
}

// Forget drops a file's checksums, so that its next revalidation finds the cache stale.
func (t *Tracker) Forget(f *File) {
	t.count -= len(f.checksums)
	*f = File{reported: f.reported, unknown: true}
}

// NoteDropped records that the guest is being told to drop its cache of a file.
func (t *Tracker) NoteDropped(f *File) {
	t.Forget(f)
	f.unknown = false
}

// IsEmpty reports whether the guest has none of the file's contents.
func (f *File) IsEmpty() bool { return !f.unknown && len(f.checksums) == 0 }

// SameAttributes reports whether the file is as it was when the guest last got its attributes.
func (f *File) SameAttributes(stat *tree.Stat) bool { return stampOf(stat) == f.reported }

// SameContents reports whether the open file still has the bytes that the guest has read. It says no if it would have
// to read more than maxBytes to find out. buffer must be as long as the longest read.
func (f *File) SameContents(fd int, stat *tree.Stat, maxBytes int, buffer []byte) bool {
	if f.settled == stampOf(stat) {
		return true
	}
	if f.unknown || f.bytes > maxBytes {
		return false
	}
	for where, sum := range f.checksums {
		size, err := unix.Pread(fd, buffer[:where.length], where.offset)
		if err != nil || maphash.Bytes(checksumSeed, buffer[:size]) != sum {
			return false
		}
	}
	isReadOnly := stat.FullMode()&0o222 == 0
	if isReadOnly && time.Since(time.Unix(stat.Ctim.Unix())) > settleTime {
		f.settled = stampOf(stat)
	}
	return true
}
