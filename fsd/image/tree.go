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
	whiteout, opaque = ".wh.", ".wh..wh..opq"

	// As in Linux.
	maxLinks, maxPath = 40, 4096
)

// A node is a file, which may have several names, or a folder.
type node struct {
	entry
	children map[string]*node // nil unless it is a folder
	packedAs string
}

func newFolder() *node {
	return &node{entry: entry{Header: &tar.Header{Typeflag: tar.TypeDir, Mode: 0o755}}, children: map[string]*node{}}
}

// split returns a name's folder and its last part, which is empty for the root. No name leads above that.
func split(name string) (folder, last string) { return path.Split(path.Clean("/" + name)) }

// How a path is walked.
const (
	exact    = iota
	linked   // through links, which stay inside the root
	creating // and making the folders that are missing
)

// walk returns nil if the path leads nowhere.
func (n *node) walk(name string, how int) *node {
	above, names := []*node{n}, strings.Split(name, "/")
	for links := 0; len(names) > 0; {
		here, next := above[len(above)-1], names[0]
		child := here.children[next]
		switch names = names[1:]; {
		case next == "" || next == ".":
		case next == "..":
			above = above[:max(1, len(above)-1)]
		case child == nil && how == creating && here.children != nil:
			here.children[next] = newFolder()
			above = append(above, here.children[next])
		case child == nil || links > maxLinks || len(above) > maxPath/2:
			return nil
		case child.Typeflag == tar.TypeSymlink && how != exact:
			if links++; path.IsAbs(child.Linkname) {
				above = above[:1]
			}
			names = append(strings.Split(child.Linkname, "/"), names...)
		default:
			above = append(above, child)
		}
	}
	return above[len(above)-1]
}

// addLayer lets whiteouts act first, since wherever they stand they hide only what lower layers have.
func (n *node) addLayer(entries []entry) error {
	var files []entry
	for _, e := range entries {
		name, last := split(e.Name)
		hidden, isWhiteout := strings.CutPrefix(last, whiteout)
		if !isWhiteout {
			if !strings.Contains(name, "/"+whiteout) { // Such a folder is another engine's bookkeeping.
				files = append(files, e)
			}
		} else if folder := n.walk(name, exact); folder != nil && last == opaque {
			clear(folder.children)
		} else if folder != nil {
			delete(folder.children, hidden)
		}
	}
	return n.add(files)
}

func (n *node) add(entries []entry) error {
	for _, e := range entries {
		if len(e.Name) > maxPath || len(e.Linkname) > maxPath {
			return fmt.Errorf("%.100s... has a name of over %d bytes", e.Name, maxPath)
		}
		name, last := split(e.Name)
		folder := n.walk(name, creating)
		if folder == nil || folder.children == nil {
			return fmt.Errorf("%s lies under something that is no folder", e.Name)
		}
		added := &node{entry: e}
		switch old := folder.children[last]; {
		case last == "":
			continue // The guest's root is its own.
		case e.Typeflag == tar.TypeDir && old != nil && old.children != nil:
			added.children = old.children
		case e.Typeflag == tar.TypeDir:
			added.children = map[string]*node{}
		case e.Typeflag == tar.TypeLink:
			if added = n.file(e.Linkname); added == nil {
				return fmt.Errorf("%s is a hard link to %s, which is no file", e.Name, e.Linkname)
			}
		}
		folder.children[last] = added
	}
	return nil
}

// file returns what has a name, unless that is a folder. It may be a link.
func (n *node) file(name string) *node {
	name, last := split(name)
	if folder := n.walk(name, linked); folder != nil && folder.children[last] != nil && folder.children[last].children == nil {
		return folder.children[last]
	}
	return nil
}

// pack writes the tree as an archive in which nothing is named twice.
func (n *node) pack(out *tar.Writer, s *spool) error {
	if err := n.packChildren("", out, s); err != nil {
		return err
	}
	return out.Close()
}

func (n *node) packChildren(prefix string, out *tar.Writer, s *spool) error {
	for _, name := range slices.Sorted(maps.Keys(n.children)) {
		child := n.children[name]
		header := child.header(prefix + name)
		err := out.WriteHeader(header)
		if err == nil && header.Size > 0 {
			_, err = io.Copy(out, s.open(child.entry))
		}
		if err == nil {
			err = child.packChildren(header.Name+"/", out, s)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (n *node) header(name string) *tar.Header {
	if n.packedAs != "" {
		return &tar.Header{Name: name, Typeflag: tar.TypeLink, Linkname: n.packedAs, Format: tar.FormatPAX}
	}
	n.packedAs = name
	header := *n.Header
	header.Name, header.Format, header.Xattrs = name, tar.FormatPAX, nil //nolint:staticcheck // The reader fills it, and the writer would use it.
	// The guest's own overlay would obey the first kind. The second has another form on ext4.
	maps.DeleteFunc(header.PAXRecords, func(key, _ string) bool {
		attribute, is := strings.CutPrefix(key, "SCHILY.xattr.")
		return !is || strings.HasPrefix(attribute, "trusted.overlay.") || strings.HasPrefix(attribute, "system.")
	})
	return &header
}
