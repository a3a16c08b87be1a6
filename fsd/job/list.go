package main

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/rogpeppe/go-internal/diff"
	"golang.org/x/sys/unix"

	"quoll/fsd/internal/guard"
	"quoll/fsd/internal/layer"
	"quoll/fsd/internal/tree"
	"quoll/policies/paths"
	"quoll/schemas/job"
)

// maxPaths bounds the paths of one review, and maxPathBytes their length together.
const maxPaths, maxPathBytes = 1 << 20, 256 << 20

const conflict = "it has changed on the host"

// A review is a layer, and the host's folder under it.
type review struct {
	host  int
	layer *layer.Layer
	tell  func(job.Change) error
}

// read describes what is at a path under root.
func read(root int, path []string, contents io.Writer) (state job.State, _ error) {
	err := tree.Reach(root, path, 0, func(e tree.Entry) (err error) {
		version, err := layer.Read(e, contents)
		state = plain(version)
		return err
	})
	if tree.Missing(err) {
		return job.State{}, nil
	}
	return state, err
}

func plain(v layer.Version) job.State {
	if isFolder(v.State) {
		v.Mode = tree.Folder
	}
	return v.State
}

func isFolder(s job.State) bool { return s.Mode&unix.S_IFMT == tree.Folder }

// untouched reports whether the host's file is as it was when the guest changed it, or as an apply
// left it that was cut off between removing one kind of file and making another.
func untouched(host job.State, c job.Change) bool {
	return host == c.Before || host.Mode == 0 && c.After.Mode != 0 && isFolder(c.Before) != isFolder(c.After)
}

// settle notes that the host and the guest have the same at a path.
func (r review) settle(path []string, state job.State) error {
	if state.Mode == 0 || isFolder(state) {
		return r.layer.Unmark(path)
	}
	return r.layer.Mark(path, layer.Version{State: state})
}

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
	err := cmp.Or(walk(r.layer.Top, nil), r.layer.EachMark(add))
	slices.Sort(all)
	return slices.Compact(all), err
}

func openFolder(e tree.Entry, path []string) (int, error) {
	if len(path) >= tree.MaxDepth {
		return tree.None, unix.ENAMETOOLONG
	}
	fd, err := e.Enter()
	if err != nil {
		return tree.None, err
	}
	defer tree.Close(fd)
	return tree.Entry{Folder: fd, Name: "."}.Open(unix.O_RDONLY|unix.O_DIRECTORY, 0)
}

func (r review) list(how job.Listing) error {
	protected, globErr := paths.ParseGlobs(how.Protect...)
	all, err := r.touched(how.Under)
	err = cmp.Or(globErr, err)
	for i := 0; i < len(all) && err == nil; i++ {
		path := strings.Split(all[i], "/")
		if change, differs := r.describe(path, how.Patches); differs {
			change.RunByHost = r.guarded(&guard.Rules{Protect: true, Also: protected}, path, cmp.Or(change.After.Mode, change.Before.Mode))
			change.GitDir = r.gitDirOf(path)
			err = r.tell(change)
		}
	}
	return err
}

// describe takes the patch and the hashes from one reading, so they agree even if the guest is writing.
func (r review) describe(path []string, patch bool) (c job.Change, differs bool) {
	before, after := text{wanted: patch}, text{wanted: patch}
	host, hostErr := read(r.host, path, &before)
	top, topErr := read(r.layer.Top, path, &after)
	c = job.Change{Path: strings.Join(path, "/"), Before: plain(r.layer.Base(path)), After: top}
	if isFolder(top) {
		topErr = tree.Reach(r.layer.Top, path, 0, func(e tree.Entry) error {
			fd, err := openFolder(e, path)
			tree.Close(fd)
			return err
		})
	}
	switch err := cmp.Or(hostErr, topErr); {
	case err != nil:
		c.Problem = "it cannot be read: " + err.Error()
		return c, true
	case host == top && c.Before != top:
		_ = r.settle(path, top) // If not, the host's next change to it is a conflict.
		return c, false
	case host == top || c.Before == top:
		return c, false
	case !untouched(host, c):
		c.Problem = conflict
	}
	if c.Unshown = patch && host.Hash != top.Hash && (before.unfit || after.unfit); patch && !c.Unshown {
		_, hunks, _ := bytes.Cut(diff.Diff("a", before.Bytes(), "b", after.Bytes()), []byte("+++ b\n"))
		c.Patch = string(hunks)
	}
	return c, true
}

// A text keeps what is written to it, for as long as that is fit for a patch.
type text struct {
	bytes.Buffer
	wanted, unfit bool
}

func (t *text) Write(p []byte) (int, error) {
	if t.unfit = t.unfit || !t.wanted || t.Len()+len(p) > job.MaxShown || bytes.IndexByte(p, 0) >= 0; t.unfit {
		return len(p), nil
	}
	return t.Buffer.Write(p)
}

// guarded reports whether a writable share would keep the guest from a file, or check it.
func (r review) guarded(rules *guard.Rules, path []string, mode uint32) bool {
	place, sides := rules.Root(), []int{r.host, r.layer.Top}
	for _, name := range path[:len(path)-1] {
		place = place.Entered(sides...).Child(name)
		for i, side := range sides {
			sides[i], _ = tree.Entry{Folder: side, Name: name}.Enter() // It may be on one side only.
			defer tree.Close(sides[i])
		}
	}
	return place.Entered(sides...).Child(path[len(path)-1]).MayLink(mode&unix.S_IFMT) != nil
}
