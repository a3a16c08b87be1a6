package history

import (
	"errors"
	"io"
	"maps"
	"slices"
)

// Was returns the file as it was first seen, or the zero Stamp for a nil File.
func (f *File) Was() Stamp {
	if f == nil {
		return Stamp{}
	}
	return f.First
}

// Earliest returns the file as it was before the guest changed it under any other name.
func (f *File) Earliest() *File {
	if f == nil || f.linked == nil {
		return f
	}
	return f.linked
}

// Became reports whether the guest alone has made that of the file. A nil File has become only the zero Stamp.
func (f *File) Became(stamp Stamp) bool {
	if f == nil {
		return stamp == Stamp{}
	}
	for ; f != nil; f = f.next {
		if f.Last == stamp {
			return true
		}
	}
	return false
}

// Latest returns the file as the guest last left it, or the zero Stamp for a nil File.
func (f *File) Latest() Stamp {
	if f == nil {
		return Stamp{}
	}
	return f.lastVersion().Last
}

func (f *File) lastVersion() *File {
	for f.next != nil {
		f = f.next
	}
	return f
}

// WasLeftAfter reports whether the guest last left the file after a version of another was written. The file's own
// time may have been set back, so the start of its last log counts too.
func (f *File) WasLeftAfter(version Stamp) bool {
	return f != nil && version.Modified <= max(f.Latest().Modified, f.lastVersion().times.start)
}

// Rest returns the version that has the contents which were not kept. It reports false if all were kept.
func (f *File) Rest() (Stamp, bool) {
	for {
		if f.Cut == 0 {
			return Stamp{}, false
		}
		if f.next == nil {
			return f.Last, true
		}
		f = f.next
	}
}

// IsIntact reports whether none of the file's contents have had to be kept.
func (f *File) IsIntact() bool {
	for ; f != nil; f = f.next {
		if len(f.blocks) > 0 || f.Cut != f.First.Size {
			return false
		}
	}
	return true
}

// Blocks returns the offsets of the kept blocks, in order. If Rest reports false, the file was zeros elsewhere.
func (f *File) Blocks() []int64 {
	offsets := map[int64]bool{}
	for end := f.First.Size; f != nil && end > 0; f = f.next {
		for index := range f.blocks {
			if index*BlockSize < end {
				offsets[index*BlockSize] = true
			}
		}
		end = min(end, f.Cut)
	}
	return slices.Sorted(maps.Keys(offsets))
}

// ReadBlock returns the block at an offset as it was when the file was first seen, in a buffer of BlockSize bytes.
// rest has the version that Rest names, if it names one.
func (f *File) ReadBlock(buffer []byte, offset int64, rest io.ReaderAt) ([]byte, error) {
	buffer = buffer[:min(BlockSize, f.First.Size-offset)]
	clear(buffer)
	for ; f != nil; f = f.next {
		if block, isKept := f.blocks[offset/BlockSize]; isKept {
			if _, err := f.data.ReadAt(buffer[:min(int64(len(buffer)), block.Size)], block.At); err != nil {
				return nil, errDamaged
			}
			return buffer, nil
		}
		if offset >= f.Cut {
			return buffer, nil
		}
	}
	if rest == nil {
		return nil, errDamaged
	}
	if _, err := rest.ReadAt(buffer, offset); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return buffer, nil
}
