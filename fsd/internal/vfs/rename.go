package vfs

import (
	"bytes"
	"errors"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/tree"
	"quoll/schemas/files"
)

// Rename moves a name in from, which was opened ToChange, to newName in the directory toNode of the same share.
func (fs *FS) Rename(from *Dir, name string, toNode *Node, newName []byte, how files.Rename) error {
	if _, _, err := from.Find(name); err != nil {
		return err
	}
	// Both directories must outlast the move, though the guest may have forgotten them.
	defer fs.Retain(from.Node)()
	defer fs.Retain(toNode)()

	if err := fs.copyUpTree(from, name); err != nil {
		return err
	}
	return toNode.WithName(newName, ToChange, func(to *Dir, newName string) error {
		if err := fs.copyUpTree(to, newName); err != nil && !errors.Is(err, unix.ENOENT) {
			return err
		}
		if err := fs.ensureUpper(to); err != nil {
			return err
		}
		if err := to.rebase(newName); err != nil {
			return err
		}
		return fs.RenameUpper(from, name, to, newName, how)
	})
}

// RenameUpper checks and makes a rename whose ends are both on the upper side.
func (fs *FS) RenameUpper(from *Dir, name string, to *Dir, newName string, how files.Rename) error {
	source := from.upperEntry(name)
	target := to.upperEntry(newName)
	if err := from.Location.CheckRename(source, to.Location, target); err != nil {
		return err
	}
	if how == files.Rename_exchange {
		if err := to.Location.CheckRename(target, from.Location, source); err != nil {
			return err
		}
	}
	old, err := target.Stat()
	replaces := err == nil && how == files.Rename_replace
	if replaces && old.Nlink == 1 {
		fs.KeepReplaced(fs.byIdentity[identify(to.Share, old)], target, old)
	}
	if err := source.Rename(target, how); err != nil {
		return err
	}
	if replaces {
		// A rename between two names of one file does nothing.
		if now, err := target.Stat(); err != nil || now.Ino != old.Ino {
			fs.NoteUnlinked(to, target, old)
		}
	}
	fs.Relocate(from, name)
	fs.Relocate(to, newName)
	return nil
}

// maxKeptLink bounds the target of a keptLink.
const maxKeptLink = 256

// A keptLink is a symlink that has been replaced.
type keptLink struct {
	stat   *tree.Stat
	target []byte
}

// KeepReplaced keeps a file readable that is about to be replaced, until the guest forgets it. A program that has just
// looked it up must get the old file or the new one, and not an error. n is nil if the guest does not know the file.
func (fs *FS) KeepReplaced(n *Node, e tree.Entry, stat *tree.Stat) {
	if n == nil {
		return
	}
	switch {
	case n.Kind == tree.File && n.pin == nil && len(fs.handles) < fs.Limits.Handles/2:
		n.pin, _ = fs.Open(n, files.Access_read) // Without a pin, that program gets ESTALE.
	case n.Kind == tree.Symlink && stat.Size <= maxKeptLink:
		if target, err := e.ReadLink(); err == nil {
			n.keptLink = &keptLink{stat, bytes.Clone(target)}
		}
	}
}
