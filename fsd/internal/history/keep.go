package history

import (
	"errors"
	"io"
	"math"

	"quoll/fsd/internal/tree"
	"quoll/internal/diskspace"
)

// A Range is the bytes of a file from Start up to End.
type Range struct{ Start, End int64 }

// Everything is the Range of a file that is about to lose a name.
var Everything = From(0)

// From returns the Range from an offset to the file's end.
func From(offset int64) Range { return Range{Start: offset, End: math.MaxInt64} }

// maxUnsearched is the size up to which a file is not worth searching for holes.
const maxUnsearched = 64 << 10

// A Source is a file's contents.
type Source interface {
	io.ReaderAt

	// NextData is that of tree.Reader.
	NextData(offset int64) (int64, bool)
}

// Lacks reports whether Keep has anything to do.
func (n *Name) Lacks(r Range) bool {
	if n == nil || n.file == nil || r.Start >= min(r.End, n.file.Cut) {
		return false
	}
	if r.End == math.MaxInt64 {
		return true
	}
	for index := r.Start / BlockSize; index*BlockSize < min(r.End, n.file.Cut); index++ {
		if !n.file.kept[index] {
			return true
		}
	}
	return false
}

// Keep copies the blocks of a range that are about to be lost, unless it has them already.
func (n *Name) Keep(source Source, r Range) error {
	if n == nil || n.file == nil {
		return nil
	}
	f := n.file
	start := r.Start / BlockSize * BlockSize
	cuts := r.End == math.MaxInt64
	for offset := start; offset < min(r.End, f.Cut); offset += BlockSize {
		if cuts && f.Cut > maxUnsearched {
			next, found := source.NextData(offset)
			if !found || next >= f.Cut {
				break
			}
			offset = next / BlockSize * BlockSize
		}
		if err := n.keepBlock(source, offset); err != nil {
			return err
		}
	}
	if !cuts || start >= f.Cut {
		return nil
	}
	cut := *f
	cut.Cut = start
	if err := n.log.saveFile(&cut); err != nil {
		return ErrFull
	}
	f.Cut = start
	if start == 0 {
		f.kept = nil
	}
	return nil
}

func (n *Name) keepBlock(source Source, offset int64) error {
	f, l := n.file, n.log
	index := offset / BlockSize
	if f.kept[index] {
		return nil
	}
	size := min(BlockSize, f.First.Size-offset)
	available, err := diskspace.Available(l.data)
	if err != nil || available < size || l.used()+size > n.limit {
		return ErrFull
	}
	if l.buffer == nil {
		l.buffer = make([]byte, BlockSize)
	}
	read, err := source.ReadAt(l.buffer[:size], offset)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if err := tree.WriteAt(l.data, l.buffer[:read], l.dataSize); err != nil {
		return ErrFull
	}
	at := int64(noPlace)
	block := blockRecord{File: f.id(), Index: index, At: l.dataSize, Size: int64(read)}
	if err := l.save(&at, encode(blockKind, block, ""), true); err != nil {
		return ErrFull
	}
	l.dataSize += int64(read)
	if f.kept == nil {
		f.kept = map[int64]bool{}
	}
	f.kept[index] = true
	return nil
}
