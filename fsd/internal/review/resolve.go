package review

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"quoll/fsd/internal/layer"
	"quoll/fsd/internal/tree"
	"quoll/schemas/fsdjob"
)

// The reasons for a conflict.
var (
	errBothChanged    = errors.New("you have both changed it")
	errBothMade       = errors.New("you have both made it")
	errHostDeleted    = errors.New("you have deleted it")
	errGuestDeleted   = errors.New("you have changed it, and the guest has deleted it")
	errHoldsHostFiles = errors.New("it would replace a directory that holds files of yours")
)

// resolve returns what the host's file is to become, or why the two sides conflict.
func (r Review) resolve(path []string, s sides) (layer.Version, error) {
	base, guest, host := s.base, s.guest, s.host
	switch {
	case guest.Kind() == tree.Dir:
		return s.resolveDir()
	case guest.State == base.State || guest.State == host.State:
		return host, nil
	case base.Kind() == tree.Dir && host.Kind() == tree.Dir:
		if guest.Mode != 0 && r.holdsHostFiles(path) {
			return host, errHoldsHostFiles
		}
		return guest, nil
	case host.State == base.State || host.Mode == 0 && base.Kind() == tree.Dir:
		return guest, nil
	case base.Mode == 0:
		return host, errBothMade
	case guest.Mode == 0:
		return host, errGuestDeleted
	case host.Mode == 0:
		return host, errHostDeleted
	case base.Kind() != tree.File || guest.Kind() != tree.File || host.Kind() != tree.File:
		return host, errBothChanged
	}
	return s.mergeFiles()
}

// resolveDir is for a path at which the guest has a directory. What is in it is resolved by itself.
func (s sides) resolveDir() (layer.Version, error) {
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
		// The guest's contents are the result.
	case s.guest.Hash == s.base.Hash:
		result = s.host
	case !s.base.IsText || !s.guest.IsText || !s.host.IsText:
		return s.host, errBothChanged
	default:
		text, clean := mergeText(s.base.Text, s.host.Text, s.guest.Text)
		if !clean {
			return s.host, errBothChanged
		}
		hash := fmt.Sprintf("%x", sha256.Sum256(text))
		result = layer.Version{State: fsdjob.State{Hash: hash}, Text: text, IsText: true}
	}
	result.Mode = s.mergeModes()
	return result, nil
}

// holdsHostFiles reports whether one of the host's directories has anything that the guest has not deleted.
// It says yes for one that cannot be read.
func (r Review) holdsHostFiles(path []string) bool {
	err := tree.WithEntry(r.host, path, func(e tree.Entry) error {
		dir, err := openDirToList(e, path)
		if err != nil {
			return err
		}
		defer tree.Close(dir)
		return tree.Each(dir, func(e tree.Entry) error {
			inner := append(slices.Clip(path), e.Name)
			stat, err := e.Stat()
			if err != nil {
				return err
			}
			if !r.layer.Marked(inner) || stat.Kind() == tree.Dir && r.holdsHostFiles(inner) {
				return errHoldsHostFiles
			}
			return nil
		})
	})
	return err != nil
}
