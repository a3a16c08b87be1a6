// Package review lists, merges, stages and discards the changes that a guest has made in a layer. It runs in the
// one-shot fsd, and never writes the host's directory. It distrusts every name and byte in the layer, and expects
// the guest and the host to go on changing their files meanwhile.
package review

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/layer"
	"quoll/fsd/internal/tree"
	"quoll/schemas/fsdjob"
)

// A Review is a layer, and the host's directory under it.
type Review struct {
	host  int
	layer *layer.Layer
	send  func(fsdjob.Change) error
}

// New returns a Review whose methods give their answers to send, one Change at a time.
func New(host int, changes *layer.Layer, send func(fsdjob.Change) error) Review {
	return Review{host: host, layer: changes, send: send}
}

// readVersion describes what is at a path under root, and copies its contents to a writer.
func readVersion(root int, path []string, contents io.Writer) (layer.Version, error) {
	var version layer.Version
	err := tree.WithEntry(root, path, func(e tree.Entry) (err error) {
		version, err = layer.Read(e, contents)
		return err
	})
	if tree.IsMissing(err) {
		return layer.Version{}, nil
	}
	return version, err
}

// sides are the three versions of one path.
type sides struct{ base, guest, host layer.Version }

// readSides reads a path. It copies the guest's contents to a writer as it hashes them, so the two agree even if the
// guest is writing the file. With an error, it still returns the sides that it could read.
func (r Review) readSides(path []string, contents io.Writer) (sides, error) {
	guest, guestErr := readVersion(r.layer.Upper, path, contents)
	base := r.layer.Base(path)
	host, hostErr := readVersion(r.host, path, io.Discard)
	if base.Hash != "" && base.Hash == host.Hash {
		// The mark may lack these.
		base.Blob = host.Blob
		base.Text = host.Text
		base.IsText = host.IsText
	}
	if base.Mode == tree.Dir && guest.Kind() == tree.Dir {
		base.Mode = guest.Mode // The mark has no permissions.
	}
	return sides{base: base, guest: guest, host: host}, errors.Join(guestErr, hostErr)
}

// openDirToList opens the directory e, which is at path. It fails unless that can be both listed and searched.
func openDirToList(e tree.Entry, path []string) (int, error) {
	if len(path) >= tree.MaxDepth {
		return tree.NoFD, unix.ENAMETOOLONG
	}
	fd, err := e.OpenDir()
	if err != nil {
		return tree.NoFD, err
	}
	defer tree.Close(fd)
	return tree.Entry{Dir: fd, Name: "."}.OpenDirToRead()
}
