package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"quoll/internal/diskspace"
)

// eachExtent visits the parts of a sparse file that hold data.
func eachExtent(file *os.File, visit func(offset, size int64) error) error {
	for offset := int64(0); ; {
		start, err := file.Seek(offset, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			_, err = file.Seek(0, io.SeekStart) // A child may inherit the offset.
			return err
		} else if err != nil {
			return err
		}
		if offset, err = file.Seek(start, unix.SEEK_HOLE); err != nil {
			return err
		} else if err := visit(start, offset-start); err != nil {
			return err
		}
	}
}

// copySparse fills an empty file. Where the file system can, the two share their blocks.
func copySparse(ctx context.Context, to, from *os.File) error {
	const piece = 64 << 20 // between looks at ctx
	info, err := from.Stat()
	if err != nil || clone(to, from) == nil {
		return err
	}
	if usage, err := diskspace.Measure(int(to.Fd())); err == nil && usage.Reserve > 0 && Used(from.Name()) > usage.Free-usage.Reserve {
		return fmt.Errorf("the copy would use the reserve on the host's disk: %w", unix.ENOSPC)
	}
	return cmp.Or(to.Truncate(info.Size()), eachExtent(from, func(offset, size int64) error {
		_, toErr := to.Seek(offset, io.SeekStart)
		_, err := from.Seek(offset, io.SeekStart)
		for err = cmp.Or(toErr, err); size > 0 && err == nil; size -= piece {
			_, err = io.CopyN(to, from, min(size, piece))
			err = cmp.Or(err, context.Cause(ctx))
		}
		return err
	}))
}
