package review

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"quoll/fsd/internal/layer"
	"quoll/fsd/internal/protect"
	"quoll/fsd/internal/tree"
	"quoll/internal/policy/paths"
	"quoll/schemas/fsdjob"
)

// maxPaths bounds the paths of one review, and maxPathBytes their length together.
const (
	maxPaths     = 1 << 20
	maxPathBytes = 256 << 20
)

// List sends a Change for each path at which the guest has something that the host lacks.
func (r Review) List(request fsdjob.Listing) error {
	extra, err := paths.ParseGlobs(request.Protect...)
	if err != nil {
		return err
	}
	rules := &protect.Rules{Protect: true, ExtraProtected: extra}
	touched, err := r.touchedPaths(request.Under)
	if err != nil {
		return err
	}
	for _, name := range touched {
		path := strings.Split(name, "/")
		change, differs := r.describe(path, request.Patches, slices.Contains(request.Under, name))
		if !differs {
			continue
		}
		change.RunByHost = r.isProtected(rules, path, cmp.Or(change.After.Mode, change.Before.Mode))
		change.GitDir = r.gitDirOf(path)
		if err := r.send(change); err != nil {
			return err
		}
	}
	return nil
}

// touchedPaths returns every path that the layer has or marks, in order. If any paths are given, it returns only
// those at or under them.
func (r Review) touchedPaths(under []string) ([]string, error) {
	list := pathList{under: under}
	if err := list.addTree(r.layer.Upper, nil); err != nil {
		return nil, err
	}
	if err := r.layer.EachMark(list.add); err != nil {
		return nil, err
	}
	slices.Sort(list.paths)
	return slices.Compact(list.paths), nil
}

// A pathList collects paths within the limits. Each may be added twice: for its file and for its mark.
type pathList struct {
	under []string
	paths []string
	bytes int
}

func (l *pathList) add(path []string) error {
	name := strings.Join(path, "/")
	covers := func(top string) bool { return strings.HasPrefix(name+"/", top+"/") }
	if len(l.under) > 0 && !slices.ContainsFunc(l.under, covers) {
		return nil
	}
	l.bytes += len(name)
	if len(l.paths) == 2*maxPaths || l.bytes > maxPathBytes {
		return fmt.Errorf("there are over %d changes; name some paths", maxPaths)
	}
	l.paths = append(l.paths, name)
	return nil
}

func (l *pathList) addTree(dir int, dirPath []string) error {
	return tree.Each(dir, func(e tree.Entry) error {
		path := append(slices.Clip(dirPath), e.Name)
		if err := l.add(path); err != nil {
			return err
		}
		child, err := openDirToList(e, path)
		if err != nil {
			return nil // It is no directory, or describe will say that it cannot be read.
		}
		defer tree.Close(child)
		return l.addTree(child, path)
	})
}

// describe says what the guest has made of the base, unless the host has all of that already. isNamed says that the
// user has asked for this very path.
func (r Review) describe(path []string, withPatch, isNamed bool) (change fsdjob.Change, differs bool) {
	s, err := r.readSides(path, io.Discard)
	if err == nil && s.guest.Kind() == tree.Dir {
		err = r.checkListable(path)
	}
	if isNamed && s.host.Mode == 0 && s.guest.Mode != 0 && s.guest.State != s.base.State {
		s.base = layer.Version{} // This is how a user takes the guest's side of a conflict.
	}
	change = fsdjob.Change{Path: strings.Join(path, "/"), Before: s.base.State, After: s.guest.State}
	if err != nil {
		change.Problem = "it cannot be read: " + err.Error()
		return change, true
	}
	result, err := r.resolve(path, s)
	switch {
	case err != nil:
		change.Problem = err.Error()
	case result.State == s.host.State:
		if s.guest.State != s.base.State {
			_ = r.setBase(path, s.guest) // If this fails, the host's next change to the file may be a conflict.
		}
		return change, false
	case result.Kind() == tree.Dir:
		change.FolderMode = result.Mode
	case result.Kind() == tree.File:
		change.Merged = s.host.State != s.base.State && s.host.Mode != 0 && s.host.Kind() != tree.Dir
	}
	if withPatch {
		addPatch(&change, s.base, s.guest)
	}
	return change, true
}

func (r Review) checkListable(path []string) error {
	return tree.WithEntry(r.layer.Upper, path, func(e tree.Entry) error {
		fd, err := openDirToList(e, path)
		tree.Close(fd)
		return err
	})
}

func addPatch(change *fsdjob.Change, base, guest layer.Version) {
	canShow := func(v layer.Version) bool { return v.Hash == "" || v.IsText }
	changesKind := base.Hash != "" && guest.Hash != "" && base.Kind() != guest.Kind()
	if changesKind {
		change.Removal = hunks(base.Text, nil)
		change.RemovalUnshown = !canShow(base)
		change.Patch = hunks(nil, guest.Text)
		change.Unshown = !canShow(guest)
		return
	}
	change.Unshown = base.Hash != guest.Hash && (!canShow(base) || !canShow(guest))
	if !change.Unshown {
		change.Patch = hunks(base.Text, guest.Text)
	}
}
