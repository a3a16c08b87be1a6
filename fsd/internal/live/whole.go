package live

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/history"
	"quoll/fsd/internal/tree"
	"quoll/fsd/internal/vfs"
	"quoll/internal/ipc/link"
	"quoll/schemas/files"
)

// This file makes whole files. A new one is made under a temporary name and then moved into place. Each step is
// checked, held and recorded as if the guest had made it.

// temporaryPrefix starts each such name.
const temporaryPrefix = ".quoll-tmp-"

// temporaryName ends as a name must, if it is to be made among git's hooks.
func (fs *FS) temporaryName() string {
	return fmt.Sprintf("%s%08x.sample", temporaryPrefix, rand.Uint32())
}

// IsTemporary reports whether a name is one under which an fsd makes a file.
func IsTemporary(name string) bool { return strings.HasPrefix(name, temporaryPrefix) }

// A Whole is a regular file or a symlink that is to be made.
type Whole struct {
	// Mode has the kind too.
	Mode           uint32
	Size, Modified int64

	// Blocks gives write each part of the contents that is not zeros. A symlink has one.
	Blocks func(write func(offset int64, data []byte) error) error
}

// Put makes a file in a directory. how says what becomes of one that has the name already.
func (fs *FS) Put(dir *vfs.Node, name string, whole Whole, how files.Rename) error {
	temporary := fs.temporaryName()
	var err error
	if whole.Mode&unix.S_IFMT == tree.Symlink {
		err = whole.Blocks(func(_ int64, target []byte) error {
			return dir.WithDir(vfs.ToChange, func(d *vfs.Dir) error { return fs.Symlink(d, temporary, string(target)) })
		})
	} else {
		err = fs.writeWhole(dir, temporary, whole)
	}
	if err == nil {
		err = dir.WithDir(vfs.ToChange, func(d *vfs.Dir) error {
			return fs.Rename(d, temporary, dir, []byte(name), how)
		})
	}
	if err != nil {
		// It may never have been made.
		_ = dir.WithDir(vfs.ToChange, func(d *vfs.Dir) error { return fs.Remove(d, temporary, false) })
	}
	return err
}

func (fs *FS) writeWhole(dir *vfs.Node, name string, whole Whole) (err error) {
	var h *vfs.Handle
	err = dir.WithDir(vfs.ToChange, func(d *vfs.Dir) (err error) {
		h, _, err = fs.Create(d, name, files.Access_write, 0o600)
		return err
	})
	if err != nil {
		return err
	}
	defer func() {
		err = errors.Join(err, fs.Close(h))
		fs.Forget(h.Node.ID, 1)
	}()
	return fs.fill(h, whole)
}

// Rewrite is Put for a regular file that keeps its inode, so that all its hard links get the change. mode is the one
// that it has now.
func (fs *FS) Rewrite(n *vfs.Node, mode uint32, whole Whole) (err error) {
	if err := fs.SetMode(n, mode|unix.S_IWUSR, nil); err != nil {
		return err
	}
	h, err := fs.Open(n, files.Access_write)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, fs.Close(h)) }()
	if err := fs.Truncate(n, 0, func(*vfs.Node) {}); err != nil {
		return err
	}
	return fs.fill(h, whole)
}

// fill takes an empty file.
func (fs *FS) fill(h *vfs.Handle, whole Whole) error {
	err := whole.Blocks(func(offset int64, data []byte) error {
		for len(data) > 0 {
			const appending = false
			written, err := fs.Write(h, uint64(offset), data, appending)
			if err != nil {
				return err
			}
			data = data[written:]
			offset += int64(written)
		}
		return nil
	})
	if err != nil {
		return err
	}
	if err := fs.Truncate(h.Node, uint64(whole.Size), func(*vfs.Node) {}); err != nil {
		return err
	}
	return fs.SetMode(h.Node, whole.Mode, &whole.Modified)
}

// SetMode is SetAttributes for a mode, and for a time of modification unless that is nil.
func (fs *FS) SetMode(n *vfs.Node, mode uint32, modified *int64) error {
	_, err := link.Build(files.NewRootChange, func(change files.Change) error {
		change.SetHasMode(true)
		change.SetMode(uint16(tree.Permissions(mode)))
		if modified != nil {
			change.SetHasMtime(true)
			change.SetMtime(*modified)
		}
		return fs.SetAttributes(n, change)
	})
	return err
}

// GiveName is Link for a file from CreateUnnamed. It makes a copy, for which the node then stands.
func (fs *FS) GiveName(n, dir *vfs.Node, name string) error {
	err := fs.WithHandle(n, files.Access_read, func(h *vfs.Handle) error {
		stat, err := tree.Fstat(h.FD)
		if err != nil {
			return err
		}
		whole := Whole{Mode: stat.FullMode(), Size: stat.Size, Modified: stat.Mtim.Nano()}
		whole.Blocks = func(write func(int64, []byte) error) error { return eachBlock(tree.Reader(h.FD), write) }
		return fs.Put(dir, name, whole, files.Rename_keep)
	})
	if err != nil {
		return err
	}
	return dir.WithDir(vfs.ToRead, func(d *vfs.Dir) error {
		e, _, err := d.Find(name)
		if err != nil {
			return err
		}
		return fs.Follow(n, d, e)
	})
}

// eachBlock skips a file's holes.
func eachBlock(file tree.Reader, visit func(offset int64, data []byte) error) error {
	buffer := make([]byte, history.BlockSize)
	offset, found := file.NextData(0)
	for found {
		size, err := file.ReadAt(buffer, offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if size == 0 {
			return nil
		}
		if err := visit(offset, buffer[:size]); err != nil {
			return err
		}
		offset, found = file.NextData(offset + int64(size))
	}
	return nil
}
