package layer

import (
	"io"

	"quoll/fsd/internal/tree"
	"quoll/schemas/fsdjob"
)

// A guest that overwrites a file works from what it last read there, which the host may have changed since.
// The directory "read" has a record of that version for each of the host's files, and it becomes the base of the
// change.

const (
	// maxReadText bounds the text in one such record, and maxReadBytes that in all. A file that is past either
	// is known only by its stamp, so a change that both sides make to it is a conflict and is not merged.
	maxReadText  = 1 << 20
	maxReadBytes = 256 << 20
)

// NoteRead records that the guest is about to read the host's file at a path, which is open as fd.
// It keeps the text only if that is within the limits here, and reserve grants its size.
func (l *Layer) NoteRead(path []string, fd int, stat *tree.Stat, reserve func(bytes int64) bool) error {
	if _, last := readRecord(recordEntry(l.reads, path), withoutText); last.Stamp == stampOf(stat) {
		return nil
	}
	keepsText := stat.Size <= maxReadText && l.roomForRead(stat.Size) && reserve(stat.Size)
	if !keepsText {
		state := fsdjob.State{Mode: modeOf(stat), Hash: unhashed}
		return l.RecordRead(path, Version{State: state, Stamp: stampOf(stat)})
	}
	version, err := hashContents(stat, stat.Size, io.NewSectionReader(tree.Reader(fd), 0, stat.Size), io.Discard)
	if err != nil {
		return err
	}
	return l.RecordRead(path, version)
}

// roomForRead reports whether one more text fits in maxReadBytes. Its first call measures the records.
func (l *Layer) roomForRead(size int64) bool {
	if !l.readsMeasured {
		l.readsMeasured = true
		l.readBytes = 0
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

// RecordRead records the version that the guest knows of the host's file at a path.
func (l *Layer) RecordRead(path []string, v Version) error {
	record := recordEntry(l.reads, path)
	before := sizeOf(record)
	err := l.writeRecord(l.reads, path, v)
	l.readBytes += sizeOf(record) - before
	return err
}

// ForgetRead drops the record of a read, once the guest has seen the base itself or its own copy.
func (l *Layer) ForgetRead(path []string) error {
	l.readBytes -= sizeOf(recordEntry(l.reads, path))
	return removeRecord(l.reads, path)
}

// Rebase makes the version that the guest last read at a path the base of its change there. It must be called before
// the guest overwrites or removes the file.
func (l *Layer) Rebase(path []string) error {
	found, read := readRecord(recordEntry(l.reads, path), withText)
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
