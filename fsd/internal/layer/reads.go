package layer

import (
	"io"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/tree"
	"quoll/schemas/job"
)

// A guest that overwrites a file works from what it last read there, which the host may have changed since.
// The folder "read" has a record of that version for each of the host's files, and it becomes the base of the change.

const (
	// maxReadText bounds the text of one such record, and maxReadBytes that of all. A file that is past either
	// is known only by its stamp, so a change that both sides make to it is a conflict and is not merged.
	maxReadText  = 1 << 20
	maxReadBytes = 256 << 20
)

// A descriptor reads an open file at any offset.
type descriptor int

func (fd descriptor) ReadAt(p []byte, offset int64) (int, error) {
	size, err := unix.Pread(int(fd), p, offset)
	if err != nil {
		return 0, err
	} else if size == 0 {
		return 0, io.EOF
	}
	return size, nil
}

// NoteRead records that the guest is about to read the host's file at a path, which is open as fd.
// It keeps the text only if there is room.
func (l *Layer) NoteRead(path []string, fd int, stat *tree.Stat, room func(bytes int64) bool) error {
	if _, last := readRecord(recordOf(l.reads, path), false); last.Stamp == stampOf(stat) {
		return nil
	}
	v := Version{State: job.State{Mode: modeOf(stat), Hash: unhashed}, Stamp: stampOf(stat)}
	if stat.Size <= maxReadText && l.roomForRead(stat.Size) && room(stat.Size) {
		var err error
		if v, err = describe(stat, stat.Size, io.NewSectionReader(descriptor(fd), 0, stat.Size), io.Discard); err != nil {
			return err
		}
	}
	return l.KnowAs(path, v)
}

// roomForRead measures the records the first time that it is called.
func (l *Layer) roomForRead(size int64) bool {
	if !l.readsMeasured {
		l.readsMeasured, l.readBytes = true, 0
		_ = tree.Each(l.reads, func(e tree.Entry) error { // What cannot be listed is not counted.
			l.readBytes += sizeOf(e)
			return nil
		})
	}
	return l.readBytes+size <= maxReadBytes
}

func sizeOf(e tree.Entry) int64 {
	stat, err := e.Stat()
	if err != nil {
		return 0
	}
	return stat.Size
}

// KnowAs records the version that the guest knows of the host's file at a path.
func (l *Layer) KnowAs(path []string, v Version) error {
	record := recordOf(l.reads, path)
	before := sizeOf(record)
	err := l.writeRecord(l.reads, path, v)
	l.readBytes += sizeOf(record) - before
	return err
}

// ForgetRead is for a path whose base the guest knows.
func (l *Layer) ForgetRead(path []string) error {
	l.readBytes -= sizeOf(recordOf(l.reads, path))
	return removeRecord(l.reads, path)
}

// Rebase comes before the guest overwrites or removes what is at a path. It makes the base what the guest last read there.
func (l *Layer) Rebase(path []string) error {
	found, read := readRecord(recordOf(l.reads, path), true)
	if found == nil {
		return nil
	}
	if base := l.Base(path); base.Kind() == tree.File && !base.sameContents(read) {
		read.Mode = base.Mode
		if err := l.Mark(path, read); err != nil {
			return err
		}
	}
	return l.ForgetRead(path)
}
