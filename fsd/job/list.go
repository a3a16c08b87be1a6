package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/layer"
	"quoll/fsd/internal/protect"
	"quoll/fsd/internal/tree"
	"quoll/internal/policy/paths"
	"quoll/schemas/job"
)

// maxPaths bounds the paths of one review, and maxPathBytes their length together.
const maxPaths, maxPathBytes = 1 << 20, 256 << 20

// touched returns every path that the layer has or marks, in order.
func (r review) touched(under []string) (all []string, _ error) {
	size := 0
	add := func(path []string) error {
		text := strings.Join(path, "/")
		if len(under) > 0 && !slices.ContainsFunc(under, func(top string) bool { return strings.HasPrefix(text+"/", top+"/") }) {
			return nil
		} else if size += len(text); len(all) == 2*maxPaths || size > maxPathBytes {
			return fmt.Errorf("there are over %d changes; name some paths", maxPaths)
		}
		all = append(all, text)
		return nil
	}
	var walk func(folder int, above []string) error
	walk = func(folder int, above []string) error {
		return tree.Each(folder, func(e tree.Entry) error {
			path := append(slices.Clip(above), e.Name)
			if err := add(path); err != nil {
				return err
			}
			// For a folder that cannot be listed, describe says so.
			if inner, err := openFolder(e, path); err == nil {
				defer tree.Close(inner)
				return walk(inner, path)
			}
			return nil
		})
	}
	err := cmp.Or(walk(r.layer.Upper, nil), r.layer.EachMark(add))
	slices.Sort(all)
	return slices.Compact(all), err
}

func openFolder(e tree.Entry, path []string) (int, error) {
	if len(path) >= tree.MaxDepth {
		return tree.NoFD, unix.ENAMETOOLONG
	}
	fd, err := e.OpenDir()
	if err != nil {
		return tree.NoFD, err
	}
	defer tree.Close(fd)
	return tree.Entry{Dir: fd, Name: "."}.Open(unix.O_RDONLY|unix.O_DIRECTORY, 0)
}

func (r review) list(how job.Listing) error {
	protected, globErr := paths.ParseGlobs(how.Protect...)
	all, err := r.touched(how.Under)
	err = cmp.Or(globErr, err)
	for i := 0; i < len(all) && err == nil; i++ {
		path := strings.Split(all[i], "/")
		if change, differs := r.describe(path, how.Patches, slices.Contains(how.Under, all[i])); differs {
			change.RunByHost = r.guarded(&protect.Rules{Protect: true, ExtraProtected: protected}, path, cmp.Or(change.After.Mode, change.Before.Mode))
			change.GitDir = r.gitDirOf(path)
			err = r.tell(change)
		}
	}
	return err
}

// describe says what the guest has made of the base, unless the host has all of that already.
func (r review) describe(path []string, patch, named bool) (c job.Change, differs bool) {
	s, err := r.sidesOf(path, io.Discard)
	if err == nil && s.guest.Kind() == tree.Dir {
		err = tree.WithEntry(r.layer.Upper, path, func(e tree.Entry) error {
			fd, err := openFolder(e, path)
			tree.Close(fd)
			return err
		})
	}
	if named && s.host.Mode == 0 && s.guest.Mode != 0 && s.guest.State != s.base.State {
		s.base = layer.Version{} // This is how a user takes the guest's side of a conflict.
	}
	c = job.Change{Path: strings.Join(path, "/"), Before: s.base.State, After: s.guest.State}
	if err != nil {
		c.Problem = "it cannot be read: " + err.Error()
		return c, true
	}
	result, err := r.resolve(path, s)
	switch {
	case err != nil:
		c.Problem = err.Error()
	case result.State == s.host.State:
		if s.guest.State != s.base.State {
			_ = r.settle(path, s.guest) // If not, the host's next change to it may be a conflict.
		}
		return c, false
	case result.Kind() == tree.Dir:
		c.FolderMode = result.Mode
	case result.Kind() == tree.File:
		c.Merged = s.host.State != s.base.State && s.host.Mode != 0 && s.host.Kind() != tree.Dir
	}
	if patch {
		addPatch(&c, s.base, s.guest)
	}
	return c, true
}

func addPatch(c *job.Change, base, guest layer.Version) {
	fit := func(v layer.Version) bool { return v.Hash == "" || v.IsText }
	changesKind := base.Hash != "" && guest.Hash != "" && base.Kind() != guest.Kind()
	if !changesKind {
		if c.Unshown = base.Hash != guest.Hash && (!fit(base) || !fit(guest)); !c.Unshown {
			c.Patch = hunks(base.Text, guest.Text)
		}
		return
	}
	c.RemovalUnshown, c.Unshown = !fit(base), !fit(guest)
	c.Removal, c.Patch = hunks(base.Text, nil), hunks(nil, guest.Text)
}

// guarded reports whether a writable share would keep the guest from a file, or check it.
func (r review) guarded(rules *protect.Rules, path []string, mode uint32) bool {
	place, sides := rules.Root(), []int{r.host, r.layer.Upper}
	for _, name := range path[:len(path)-1] {
		place = place.Enter(sides...).Child(name)
		for i, side := range sides {
			sides[i], _ = tree.Entry{Dir: side, Name: name}.OpenDir() // It may be on one side only.
			defer tree.Close(sides[i])
		}
	}
	return place.Enter(sides...).Child(path[len(path)-1]).CheckHardLink(mode&unix.S_IFMT) != nil
}
