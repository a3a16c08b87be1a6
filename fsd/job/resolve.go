package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"

	"quoll/fsd/internal/layer"
	"quoll/fsd/internal/tree"
	"quoll/schemas/job"
)

// The reasons for a conflict.
var (
	errBothChanged = errors.New("you have both changed it")
	errBothMade    = errors.New("you have both made it")
	errHostDeleted = errors.New("you have deleted it")
	errHostChanged = errors.New("you have changed it, and the guest has deleted it")
	errHoldsMore   = errors.New("it would replace a directory that holds files of yours")
)

// A review is a layer, and the host's folder under it.
type review struct {
	host  int
	layer *layer.Layer
	tell  func(job.Change) error
}

// read describes what is at a path under root.
func read(root int, path []string, contents io.Writer) (version layer.Version, _ error) {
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

// sidesOf reads a path. The guest's contents go to a writer too, so they agree with their hash even if the guest is writing.
func (r review) sidesOf(path []string, contents io.Writer) (s sides, _ error) {
	var guestErr, hostErr error
	s.guest, guestErr = read(r.layer.Upper, path, contents)
	s.base = r.layer.Base(path)
	s.host, hostErr = read(r.host, path, io.Discard)
	if s.base.Hash != "" && s.base.Hash == s.host.Hash {
		s.base.Blob, s.base.Text, s.base.IsText = s.host.Blob, s.host.Text, s.host.IsText
	}
	if s.base.Mode == tree.Dir && s.guest.Kind() == tree.Dir {
		s.base.Mode = s.guest.Mode // The mark has no permissions.
	}
	return s, errors.Join(guestErr, hostErr)
}

// resolve returns what the host's file is to become, or why the two sides conflict.
func (r review) resolve(path []string, s sides) (layer.Version, error) {
	base, guest, host := s.base, s.guest, s.host
	switch {
	case guest.Kind() == tree.Dir:
		return s.resolveFolder()
	case guest.State == base.State || guest.State == host.State:
		return host, nil
	case base.Kind() == tree.Dir && host.Kind() == tree.Dir:
		if guest.Mode != 0 && r.holdsMore(path) {
			return host, errHoldsMore
		}
		return guest, nil
	case host.State == base.State || host.Mode == 0 && base.Kind() == tree.Dir:
		return guest, nil
	case base.Mode == 0:
		return host, errBothMade
	case guest.Mode == 0:
		return host, errHostChanged
	case host.Mode == 0:
		return host, errHostDeleted
	case base.Kind() != tree.File || guest.Kind() != tree.File || host.Kind() != tree.File:
		return host, errBothChanged
	}
	return s.mergeFiles()
}

// resolveFolder is for a path at which the guest has a folder. What is in it is resolved by itself.
func (s sides) resolveFolder() (layer.Version, error) {
	base, guest, host := s.base, s.guest, s.host
	switch {
	case host.Mode == 0 && guest.State == base.State:
		return host, nil
	case host.Mode == 0:
		return guest, nil
	case host.Kind() != tree.Dir && host.State == base.State:
		return guest, nil
	case host.Kind() != tree.Dir:
		return host, errBothChanged
	case base.Kind() == tree.Dir:
		host.Mode = s.mergeModes()
	}
	return host, nil
}

// mergeModes gives the host's mode each bit that the guest has changed.
func (s sides) mergeModes() uint32 {
	changed := s.base.Mode ^ s.guest.Mode
	return s.host.Mode&^changed | s.guest.Mode&changed
}

func (s sides) mergeFiles() (layer.Version, error) {
	result := s.guest
	switch {
	case s.host.Hash == s.base.Hash || s.host.Hash == s.guest.Hash:
	case s.guest.Hash == s.base.Hash:
		result = s.host
	case !s.base.IsText || !s.guest.IsText || !s.host.IsText:
		return s.host, errBothChanged
	default:
		text, clean := mergeText(s.base.Text, s.host.Text, s.guest.Text)
		if !clean {
			return s.host, errBothChanged
		}
		result = layer.Version{State: job.State{Hash: fmt.Sprintf("%x", sha256.Sum256(text))}, Text: text, IsText: true}
	}
	result.Mode = s.mergeModes()
	return result, nil
}

// holdsMore reports whether one of the host's folders has anything that the guest has not deleted.
func (r review) holdsMore(path []string) bool {
	err := tree.WithEntry(r.host, path, func(e tree.Entry) error {
		folder, err := openFolder(e, path)
		if err != nil {
			return err
		}
		defer tree.Close(folder)
		return tree.Each(folder, func(e tree.Entry) error {
			inner := append(slices.Clip(path), e.Name)
			if stat, err := e.Stat(); err != nil || !r.layer.Marked(inner) || stat.Kind() == tree.Dir && r.holdsMore(inner) {
				return errHoldsMore
			}
			return nil
		})
	})
	return err != nil
}
