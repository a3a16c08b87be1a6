// Package sparse measures and copies files that have holes, such as disks. It never interprets their content, which
// may be a guest's.
package sparse

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"quoll/internal/diskspace"
)

const (
	// statBlockSize is the unit in which stat counts blocks, whatever the file system.
	statBlockSize = 512

	// copyChunk is how much is copied between checks for cancellation.
	copyChunk = 64 << 20
)

// Used returns how much of the host's disk a file takes. A file that has gone takes none.
func Used(path string) int64 {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil {
		return 0
	}
	return stat.Blocks * statBlockSize
}

// UsedUnder returns how much of the host's disk a directory takes. What cannot be read is not counted.
func UsedUnder(dir string) int64 {
	var used int64
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		var stat unix.Stat_t
		if unix.Lstat(path, &stat) == nil {
			used += stat.Blocks * statBlockSize
		}
		return nil
	})
	return used
}

// EachExtent visits the parts of a file that hold data, in order. It then rewinds the file, since a child may inherit
// its offset.
func EachExtent(file *os.File, visit func(offset, size int64) error) error {
	var end int64
	for {
		start, err := file.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			_, err := file.Seek(0, io.SeekStart)
			return err
		}
		if err != nil {
			return err
		}
		end, err = file.Seek(start, unix.SEEK_HOLE)
		if err != nil {
			return err
		}
		if err := visit(start, end-start); err != nil {
			return err
		}
	}
}

// Copy fills an empty file, and keeps the holes. Where the file system can, the two files share their blocks.
// Otherwise it refuses a copy that would use the reserve on the host's disk.
func Copy(ctx context.Context, to, from *os.File) error {
	info, err := from.Stat()
	if err != nil {
		return err
	}
	if reflink(to, from) == nil {
		return nil
	}
	usage, err := diskspace.Measure(int(to.Fd()))
	hasReserve := err == nil && usage.Reserve > 0
	if hasReserve && Used(from.Name()) > usage.Free-usage.Reserve {
		return fmt.Errorf("the copy would use the reserve on the host's disk: %w", unix.ENOSPC)
	}
	if err := to.Truncate(info.Size()); err != nil {
		return err
	}
	return EachExtent(from, func(offset, size int64) error { return copyExtent(ctx, to, from, offset, size) })
}

func copyExtent(ctx context.Context, to, from *os.File, offset, size int64) error {
	if _, err := to.Seek(offset, io.SeekStart); err != nil {
		return err
	}
	if _, err := from.Seek(offset, io.SeekStart); err != nil {
		return err
	}
	for left := size; left > 0; left -= copyChunk {
		if _, err := io.CopyN(to, from, min(left, copyChunk)); err != nil {
			return err
		}
		if err := context.Cause(ctx); err != nil {
			return err
		}
	}
	return nil
}
