package share

import (
	"slices"
	"time"

	"quoll/fsd/internal/tree"
	"quoll/internal/ipc/link"
	"quoll/schemas/files"
)

const (
	// maxWatches bounds what a guest takes of the user's inotify watches. It caches other folders only briefly.
	maxWatches = 16384

	// maxNotices keeps a Reply within its size.
	maxNotices = 256

	// One read of the kernel's queue that gives under fewEvents has emptied it. After maxDrains reads, reportAll gives up.
	fewEvents, maxDrains = 200, 64

	// noticePause lets a run of writes to one file become one Notice.
	noticePause = 20 * time.Millisecond
)

// An event is the kernel's word about a name in a watched folder.
type event struct {
	watch int
	name  string
	what  files.What
	kind  uint32
	ended bool // the watch has gone with its folder
}

// A cause is a name whose events come from the request in hand.
type cause struct {
	folder *node
	name   string
	// onlyWrites is set if the request cannot have made or removed the name.
	onlyWrites bool
}

// watching is the Server's state for telling the guest of the host's changes.
type watching struct {
	watcher *watcher // nil if the host has none to spare
	byWatch map[int][]*node
	layers  map[int]*node // the roots, by the watch on their layer
	causes  []cause
}

// Watch makes the server report the host's changes. It comes before Serve, and moves the process's working folder.
func (s *Server) Watch() (err error) {
	if s.watcher, err = newWatcher(); err != nil {
		return err
	}
	for _, root := range s.roots {
		if s.watchFolder(root, root.root.FD); root.root.Layer != nil {
			watch, err := s.watcher.add(root.root.Layer.Dir, root.root.FD)
			if s.layers[watch] = root; err != nil {
				root.watched, root.root.unwatchable = false, true
			}
		}
	}
	return nil
}

// watch starts watching n, which has just been found in f, if it is a folder.
func (s *Server) watch(f *folder, n *node) {
	if s.watcher == nil || n.kind != tree.Dir || n.watch != 0 || n.root.unwatchable {
		return
	}
	host := tree.Entry{Dir: f.top, Name: n.name}
	if n.root.Layer != nil {
		host.Dir = f.under
	}
	fd, err := host.OpenDir()
	if err != nil {
		n.watched = n.root.Layer != nil && tree.IsMissing(err) && f.watched // It is the guest's alone.
		return
	}
	defer tree.Close(fd)
	s.watchFolder(n, fd)
}

func (s *Server) watchFolder(n *node, fd int) {
	if n.watched = false; len(s.byWatch) >= s.maxWatches {
		return
	}
	if watch, err := s.watcher.add(fd, n.root.FD); err == nil {
		n.watch, n.watched, s.byWatch[watch] = watch, seesEveryChange(fd), append(s.byWatch[watch], n)
	}
}

func (s *Server) unwatch(n *node) {
	if n.watch == 0 {
		return
	}
	if s.byWatch[n.watch] = slices.DeleteFunc(s.byWatch[n.watch], func(other *node) bool { return other == n }); len(s.byWatch[n.watch]) == 0 {
		delete(s.byWatch, n.watch)
		s.watcher.remove(n.watch)
	}
	n.watch, n.watched = 0, false
}

// causing keeps the guest from being told of its own change. With a layer, that is not where we watch.
func (s *Server) causing(folder *node, name string) {
	if folder != nil && folder.root.Layer == nil {
		s.causes = append(s.causes, cause{folder: folder, name: name})
	}
}

// causingWrite is causing for a change to a file's contents.
func (s *Server) causingWrite(n *node) {
	if n.parent != nil && n.root.Layer == nil {
		s.causes = append(s.causes, cause{folder: n.parent, name: n.name, onlyWrites: true})
	}
}

func (s *Server) caused(folder *node, e event) bool {
	return slices.ContainsFunc(s.causes, func(c cause) bool {
		return c.folder == folder && c.name == e.name && (!c.onlyWrites || e.what == files.What_written)
	})
}

// reportWhenIdle returns when the watcher is closed.
func (s *Server) reportWhenIdle(wire *link.Wire) {
	for ; s.watcher.wait() == nil; time.Sleep(noticePause) {
		s.mu.Lock()
		_ = s.report(wire) // Serve finds out too.
		s.mu.Unlock()
	}
}

type notice struct {
	what         files.What
	folder, node uint64
	name         string
	mode         uint32
}

// report sends what has happened since it was last called, or the first of it, but for the causes, which it then forgets.
func (s *Server) report(wire *link.Wire) error {
	defer func() { s.causes = s.causes[:0] }()
	if s.watcher == nil {
		return nil
	}
	return s.reportEvents(wire, s.watcher.events())
}

// reportAll leaves nothing in the kernel's queue. If the host makes changes faster than that, the guest drops all its caches.
func (s *Server) reportAll(wire *link.Wire) error {
	if s.watcher == nil {
		return nil
	}
	for range maxDrains {
		events := s.watcher.events()
		if err := s.reportEvents(wire, events); err != nil || len(events) < fewEvents {
			return err
		}
	}
	return s.reportEvents(wire, []event{{what: files.What_everything}})
}

func (s *Server) reportEvents(wire *link.Wire, events []event) error {
	var notices []notice
	for _, e := range events {
		if root := s.layers[e.watch]; root != nil {
			_ = root.inFolder(toRead, s.tidyAll) // What is left only hides the host's later changes.
			e.what = files.What_everything
		}
		if e.what == files.What_everything && !e.ended {
			notices = append(notices, notice{})
		}
		for _, n := range slices.Clone(s.byWatch[e.watch]) {
			if e.ended {
				s.unwatch(n)
			} else if !s.caused(n, e) {
				notices = append(notices, s.noticeOf(n, e)...)
			}
		}
	}
	for batch := range slices.Chunk(slices.Compact(notices), maxNotices) {
		if err := link.Send(wire, files.NewRootReply, func(reply files.Reply) error { return fill(reply, batch) }); err != nil {
			return err
		}
	}
	return nil
}

// noticeOf goes by how things are now. It has nothing to say of what is hidden, or has left the share.
func (s *Server) noticeOf(n *node, e event) (found []notice) {
	_ = n.inFolder(toRead, func(f *folder) error {
		told := notice{what: e.what, folder: n.id, name: e.name, mode: tree.Dir}
		if e.name == "" {
			found = append(found, told)
			return nil
		}
		if f.place.Child(e.name).Hidden() {
			return nil
		} else if s.tidy(f, e.name) {
			told.what = files.What_replaced
		}
		entry, stat, err := f.find(e.name)
		if err != nil {
			if e.what == files.What_removed || told.what == files.What_replaced {
				told.what, told.mode = files.What_removed, e.kind
				found = append(found, told)
			}
			return nil
		} else if n.root.Layer != nil && entry.Dir == f.top && stat.Kind() != tree.Dir {
			return nil // The guest sees its own.
		}
		if told.mode = stat.FullMode(); e.what == files.What_removed {
			told.what = files.What_replaced
		}
		if known := s.byIdentity[f.identify(entry, stat)]; known != nil {
			// A look-up may have found it here before we heard of the rename.
			if e.what == files.What_replaced || known.parent != n || known.name != e.name {
				known.noteMoved()
			}
		}
		if known := s.follow(f, e.name); known != nil {
			if told.node = known.id; told.what == files.What_made || told.what == files.What_replaced {
				s.unwatch(known) // Another folder may have its inode now.
				s.watch(f, known)
			}
		}
		found = append(found, told)
		return nil
	})
	return found
}

func fill(reply files.Reply, notices []notice) error {
	list, err := reply.NewNotices(int32(len(notices)))
	for i := 0; err == nil && i < len(notices); i++ {
		m, n := list.At(i), notices[i]
		m.SetWhat(n.what)
		m.SetFolder(n.folder)
		m.SetNode(n.node)
		m.SetMode(n.mode)
		err = m.SetName([]byte(n.name))
	}
	return err
}
