package main

import (
	"archive/tar"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
)

const (
	// In a layer, whiteoutPrefix and a name delete that file, and opaqueMarker empties its directory.
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"

	// These limits are Linux's.
	maxSymlinks = 40
	maxPath     = 4096
)

// A node is a directory, or a file that may have several names.
type node struct {
	entry
	children map[string]*node // nil unless it is a directory

	// writtenAs is the first name under which writeTar has written it. Any further name is a hard link to that.
	writtenAs string
}

func newDir() *node {
	header := &tar.Header{Typeflag: tar.TypeDir, Mode: 0o755}
	return &node{entry: entry{Header: header}, children: map[string]*node{}}
}

func (n *node) isDir() bool { return n != nil && n.children != nil }

// split returns a path's directory and its last name, which is empty for the root. No path leads above the root.
func split(name string) (dir, last string) { return path.Split(path.Clean("/" + name)) }

type walkMode int

const (
	noSymlinks     walkMode = iota
	followSymlinks          // They stay inside the root.
	createDirs              // It follows symlinks too.
)

// walk returns the node at a path under n, or nil if the path leads nowhere.
func (n *node) walk(name string, mode walkMode) *node {
	stack := []*node{n}
	names := strings.Split(name, "/")
	symlinks := 0
	for len(names) > 0 {
		current := stack[len(stack)-1]
		next := names[0]
		names = names[1:]
		child := current.children[next]
		switch {
		case next == "" || next == ".":
		case next == "..":
			stack = stack[:max(1, len(stack)-1)]
		case child == nil && mode == createDirs && current.isDir():
			current.children[next] = newDir()
			stack = append(stack, current.children[next])
		case child == nil || symlinks > maxSymlinks || len(stack) > maxPath/2:
			return nil
		case child.Typeflag == tar.TypeSymlink && mode != noSymlinks:
			symlinks++
			if path.IsAbs(child.Linkname) {
				stack = stack[:1]
			}
			names = append(strings.Split(child.Linkname, "/"), names...)
		default:
			stack = append(stack, child)
		}
	}
	return stack[len(stack)-1]
}

// addLayer lets whiteouts act first, since wherever they stand they hide only what lower layers have.
func (n *node) addLayer(entries []entry) error {
	var files []entry
	for _, e := range entries {
		dirName, last := split(e.Name)
		switch {
		case strings.HasPrefix(last, whiteoutPrefix):
			n.applyWhiteout(dirName, last)
		case strings.Contains(dirName, "/"+whiteoutPrefix):
			// Such a directory is another container engine's bookkeeping.
		default:
			files = append(files, e)
		}
	}
	return n.add(files)
}

func (n *node) applyWhiteout(dirName, whiteout string) {
	dir := n.walk(dirName, noSymlinks)
	if dir == nil {
		return
	}
	if whiteout == opaqueMarker {
		clear(dir.children)
	} else {
		delete(dir.children, strings.TrimPrefix(whiteout, whiteoutPrefix))
	}
}

func (n *node) add(entries []entry) error {
	for _, e := range entries {
		if err := n.addEntry(e); err != nil {
			return err
		}
	}
	return nil
}

func (n *node) addEntry(e entry) error {
	if len(e.Name) > maxPath || len(e.Linkname) > maxPath {
		return fmt.Errorf("%.100s... has a name of over %d bytes", e.Name, maxPath)
	}
	dirName, last := split(e.Name)
	dir := n.walk(dirName, createDirs)
	if !dir.isDir() {
		return fmt.Errorf("%s lies under something that is no folder", e.Name)
	}
	if last == "" {
		return nil // The guest's root directory keeps its own attributes.
	}
	added := &node{entry: e}
	switch e.Typeflag {
	case tar.TypeDir:
		added.children = map[string]*node{}
		if old := dir.children[last]; old.isDir() {
			added.children = old.children
		}
	case tar.TypeLink:
		added = n.findFile(e.Linkname)
		if added == nil {
			return fmt.Errorf("%s is a hard link to %s, which is no file", e.Name, e.Linkname)
		}
	}
	dir.children[last] = added
	return nil
}

// findFile returns what is at a path, which may be a symlink. It returns nil for a directory.
func (n *node) findFile(name string) *node {
	dirName, last := split(name)
	dir := n.walk(dirName, followSymlinks)
	if dir == nil || dir.children[last].isDir() {
		return nil
	}
	return dir.children[last]
}

// writeTar writes the tree as an archive in which no path comes twice.
func (n *node) writeTar(out *tar.Writer, s *spool) error {
	if err := n.writeChildren("", out, s); err != nil {
		return err
	}
	return out.Close()
}

func (n *node) writeChildren(prefix string, out *tar.Writer, s *spool) error {
	for _, name := range slices.Sorted(maps.Keys(n.children)) {
		child := n.children[name]
		header := child.header(prefix + name)
		if err := out.WriteHeader(header); err != nil {
			return err
		}
		if header.Size > 0 {
			if _, err := io.Copy(out, s.open(child.entry)); err != nil {
				return err
			}
		}
		if err := child.writeChildren(header.Name+"/", out, s); err != nil {
			return err
		}
	}
	return nil
}

func (n *node) header(name string) *tar.Header {
	if n.writtenAs != "" {
		return &tar.Header{Name: name, Typeflag: tar.TypeLink, Linkname: n.writtenAs, Format: tar.FormatPAX}
	}
	n.writtenAs = name
	header := *n.Header
	header.Name = name
	header.Format = tar.FormatPAX
	header.Xattrs = nil //nolint:staticcheck // The reader fills it, and the writer would use it.
	maps.DeleteFunc(header.PAXRecords, func(key, _ string) bool { return !isKeptAttribute(key) })
	return &header
}

// isKeptAttribute reports whether a PAX record is an extended attribute that belongs on the disk. The guest's own
// overlay would obey those of overlayfs, and the system's have another form on ext4.
func isKeptAttribute(key string) bool {
	name, isAttribute := strings.CutPrefix(key, "SCHILY.xattr.")
	return isAttribute && !strings.HasPrefix(name, "trusted.overlay.") && !strings.HasPrefix(name, "system.")
}
