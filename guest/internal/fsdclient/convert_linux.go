package fsdclient

import (
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"quoll/internal/ipc/filewire"
	"quoll/schemas/files"
)

// This file converts between FUSE's structs and those of files.capnp.

// An Attr is a file's attributes as the host has them, with an owner. It is never changed.
type Attr struct {
	fuse.Attr

	// Watched says that a notice will come if the host changes the file or its name.
	Watched bool
}

// AttrOf returns zeros for attributes that a reply does not have.
func AttrOf(attr files.Attr, owner fuse.Owner) *Attr {
	converted := &Attr{Watched: attr.Watched(), Attr: fuse.Attr{
		Ino:     attr.Inode(),
		Size:    attr.Size(),
		Blocks:  attr.Blocks(),
		Mode:    attr.Mode(),
		Nlink:   attr.Links(),
		Owner:   owner,
		Blksize: filewire.MaxData,
	}}
	converted.Atime, converted.Atimensec = splitTime(attr.Atime())
	converted.Mtime, converted.Mtimensec = splitTime(attr.Mtime())
	converted.Ctime, converted.Ctimensec = splitTime(attr.Ctime())
	return converted
}

func splitTime(nanoseconds int64) (seconds uint64, rest uint32) {
	t := unix.NsecToTimespec(nanoseconds)
	return uint64(t.Sec), uint32(t.Nsec)
}

// SpaceOf returns what statfs says of a share.
func SpaceOf(space files.Space) fuse.StatfsOut {
	return fuse.StatfsOut{
		Bsize:   space.BlockSize(),
		Frsize:  space.BlockSize(),
		Blocks:  space.Blocks(),
		Bfree:   space.BlocksFree(),
		Bavail:  space.BlocksFree(),
		Files:   space.Files(),
		Ffree:   space.FilesFree(),
		NameLen: syscall.NAME_MAX,
	}
}

// FillChange makes a request one for a change of mode, size and times.
func FillChange(r files.Request, in *fuse.SetAttrInCommon) error {
	change, err := r.NewSetAttr()
	if err != nil {
		return err
	}
	if mode, hasMode := in.GetMode(); hasMode {
		change.SetHasMode(true)
		change.SetMode(uint16(mode))
	}
	if size, hasSize := in.GetSize(); hasSize {
		change.SetHasSize(true)
		change.SetSize(size)
	}
	if atime, hasAtime := in.GetATime(); hasAtime {
		change.SetHasAtime(true)
		change.SetAtime(atime.UnixNano())
	}
	if mtime, hasMtime := in.GetMTime(); hasMtime {
		change.SetHasMtime(true)
		change.SetMtime(mtime.UnixNano())
	}
	return nil
}

// AccessOf takes the flags of open.
func AccessOf(flags uint32) files.Access {
	switch flags & syscall.O_ACCMODE {
	case syscall.O_RDONLY:
		return files.Access_read
	case syscall.O_WRONLY:
		return files.Access_write
	}
	return files.Access_readWrite
}

// FillCreate returns the Fill for the flags of open, and the mode that the host's file is to have.
func FillCreate(flags, mode uint32) Fill {
	return func(r files.Request, _ uint32) error {
		r.SetCreate()
		r.Create().SetMode(uint16(mode))
		r.Create().SetAccess(AccessOf(flags))
		r.Create().SetExclusive(flags&syscall.O_EXCL != 0)
		r.Create().SetTruncate(flags&syscall.O_TRUNC != 0)
		return nil
	}
}

// FillLookupAll returns the Fill for a look-up of several names.
func FillLookupAll(names []string) Fill {
	return func(r files.Request, _ uint32) error {
		list, err := r.NewLookupAll(int32(len(names)))
		for i := 0; i < len(names) && err == nil; i++ {
			err = list.Set(i, []byte(names[i]))
		}
		return err
	}
}

// RenameKinds has the flags of renameat2 that fsd takes.
var RenameKinds = map[uint32]files.Rename{
	0:                     files.Rename_replace,
	unix.RENAME_NOREPLACE: files.Rename_keep,
	unix.RENAME_EXCHANGE:  files.Rename_exchange,
}

// WithName returns a Fill that also sets the name that the request is about.
func WithName(name string, fill Fill) Fill {
	return func(r files.Request, epoch uint32) error {
		if err := r.SetName([]byte(name)); err != nil {
			return err
		}
		return fill(r, epoch)
	}
}

// FillLookup is the Fill for a look-up.
func FillLookup(r files.Request, _ uint32) error {
	r.SetLookup()
	return nil
}

// FillGetAttr is the Fill that asks for a node's attributes.
func FillGetAttr(r files.Request, _ uint32) error {
	r.SetGetAttr()
	return nil
}
