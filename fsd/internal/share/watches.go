package share

import (
	"slices"

	"quoll/fsd/internal/inotify"
	"quoll/fsd/internal/tree"
	"quoll/fsd/internal/vfs"
	"quoll/schemas/files"
)

// maxWatches bounds how many of the user's inotify watches a guest can take. Past it, the guest caches further
// directories only briefly.
const maxWatches = 16384

// watches keeps a watch on each of the host's directories that the guest knows.
type watches struct {
	watcher *inotify.Watcher // nil if the host has none to spare
	limit   int

	// dirs and layers are by watch. Several shares can hold one directory. A layer is given by its share's root.
	dirs   map[int][]*vfs.Node
	layers map[int]*vfs.Node

	// unwatchable has the shares whose layers have no watch, so that no directory's watch would show every change.
	unwatchable map[*vfs.Share]bool

	// expected are the names whose events come from the current request.
	expected []expectedChange
}

type expectedChange struct {
	dir  *vfs.Node
	name string

	// onlyWrites is set if the request cannot have made or removed the name.
	onlyWrites bool
}

func newWatches() watches {
	return watches{
		limit:       maxWatches,
		dirs:        map[int][]*vfs.Node{},
		layers:      map[int]*vfs.Node{},
		unwatchable: map[*vfs.Share]bool{},
	}
}

// Watch makes the server report the host's changes. It must come before Serve. It and later requests change the
// process's working directory.
func (s *Server) Watch() error {
	watcher, err := inotify.New()
	if err != nil {
		return err
	}
	s.watches.watcher = watcher
	for _, root := range s.fs.Roots {
		s.watches.addRoot(root)
	}
	return nil
}

func (w *watches) addRoot(root *vfs.Node) {
	share := root.Share
	w.addOpenDir(root, share.FD)
	if share.AnyLayer() == nil {
		return
	}
	watch, err := w.watcher.Add(share.AnyLayer().Dir, share.FD)
	if err != nil {
		root.Watched = false
		w.unwatchable[share] = true
		return
	}
	w.layers[watch] = root
	share.AnyLayer().NoteSignal()
}

// add starts watching n, which has just been found in parent, if it is a directory.
func (w *watches) add(parent *vfs.Dir, n *vfs.Node) {
	if w.watcher == nil || n.Kind != tree.Dir || n.Watch != 0 || w.unwatchable[n.Share] {
		return
	}
	fd, err := parent.HostEntry(n.Name).OpenDir()
	if err != nil {
		// A directory that is only in the layer needs no watch. If the host makes it, the parent's watch shows that.
		n.Watched = n.Share.AnyLayer() != nil && tree.IsMissing(err) && parent.Node.Watched
		return
	}
	defer tree.Close(fd)
	w.addOpenDir(n, fd)
}

func (w *watches) addOpenDir(n *vfs.Node, fd int) {
	n.Watched = false
	if len(w.dirs) >= w.limit {
		return
	}
	watch, err := w.watcher.Add(fd, n.Share.FD)
	if err != nil {
		return // The guest caches the directory only briefly.
	}
	n.Watch = watch
	n.Watched = inotify.SeesEveryChange(fd)
	w.dirs[watch] = append(w.dirs[watch], n)
}

func (w *watches) remove(n *vfs.Node) {
	if n.Watch == 0 {
		return
	}
	others := slices.DeleteFunc(w.dirs[n.Watch], func(other *vfs.Node) bool { return other == n })
	if len(others) > 0 {
		w.dirs[n.Watch] = others
	} else {
		delete(w.dirs, n.Watch)
		w.watcher.Remove(n.Watch)
	}
	n.Watch = 0
	n.Watched = false
}

// expect keeps the guest from being told of its own change to a name. A change that goes to a layer raises no event.
func (w *watches) expect(dir *vfs.Node, name string) {
	if dir != nil && dir.Share.Layer == nil {
		w.expected = append(w.expected, expectedChange{dir: dir, name: name})
	}
}

// expectWrite is expect for a change to a file's contents.
func (w *watches) expectWrite(n *vfs.Node) {
	if n.Parent != nil && n.Share.Layer == nil {
		w.expected = append(w.expected, expectedChange{dir: n.Parent, name: n.Name, onlyWrites: true})
	}
}

func (w *watches) isExpected(dir *vfs.Node, event inotify.Event) bool {
	return slices.ContainsFunc(w.expected, func(c expectedChange) bool {
		return c.dir == dir && c.name == event.Name && (!c.onlyWrites || event.What == files.What_written)
	})
}
