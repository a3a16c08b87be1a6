package share

import (
	"slices"
	"time"

	"quoll/fsd/internal/inotify"
	"quoll/fsd/internal/live"
	"quoll/fsd/internal/prune"
	"quoll/fsd/internal/tree"
	"quoll/fsd/internal/vfs"
	"quoll/internal/ipc/link"
	"quoll/schemas/files"
)

const (
	// maxNotices keeps a Reply within its size.
	maxNotices = 256

	// A read of the kernel's queue that gives fewer events than this has emptied it.
	fewEvents = 200

	// maxDrains bounds the reads with which reportAll tries to empty that queue.
	maxDrains = 64

	// noticePause lets a run of writes to one file become one Notice.
	noticePause = 20 * time.Millisecond
)

// A notice is a files.Notice that is still to be sent.
type notice struct {
	what      files.What
	dir, node uint64
	name      string
	mode      uint32
}

// reportWhenIdle reports the host's changes while the guest sends no requests. It returns when the watcher is closed.
func (s *Server) reportWhenIdle(wire *link.Wire) {
	for s.watches.watcher.Wait() == nil {
		s.mu.Lock()
		_ = s.report(wire) // If the wire has failed, Serve finds out too.
		s.mu.Unlock()
		time.Sleep(noticePause)
	}
}

// reportBefore reports what has happened up to a request, all of which was the host's doing.
func (s *Server) reportBefore(wire *link.Wire, request files.Request) error {
	if request.Which() == files.Request_Which_open && request.Revalidate() {
		return s.reportAll(wire)
	}
	return s.report(wire)
}

// reportAfter comes between a request and its reply. It takes the request's own events out of the kernel's queue.
// After a lock, it reports all that the last holder has changed.
func (s *Server) reportAfter(wire *link.Wire, request files.Request) error {
	if request.Which() == files.Request_Which_lock && request.Revalidate() {
		return s.reportAll(wire)
	}
	if len(s.watches.expected) > 0 {
		return s.report(wire)
	}
	return nil
}

// report sends the oldest changes, except those that were expected. Afterwards none is expected.
func (s *Server) report(wire *link.Wire) error {
	defer func() { s.watches.expected = s.watches.expected[:0] }()
	if s.watches.watcher == nil {
		return nil
	}
	return s.reportEvents(wire, s.watches.watcher.Events())
}

// reportAll leaves nothing in the kernel's queue. If the host makes changes faster than that, the guest is told to
// drop all its caches.
func (s *Server) reportAll(wire *link.Wire) error {
	if s.watches.watcher == nil {
		return nil
	}
	for range maxDrains {
		events := s.watches.watcher.Events()
		if err := s.reportEvents(wire, events); err != nil {
			return err
		}
		if len(events) < fewEvents {
			return nil
		}
	}
	return s.reportEvents(wire, []inotify.Event{{Watch: inotify.Overflow, What: files.What_everything}})
}

func (s *Server) reportEvents(wire *link.Wire, events []inotify.Event) error {
	var notices []notice
	for _, event := range events {
		notices = s.appendNotices(notices, event)
	}
	for batch := range slices.Chunk(slices.Compact(notices), maxNotices) {
		err := link.Send(wire, files.NewRootReply, func(reply files.Reply) error { return putNotices(reply, batch) })
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Server) appendNotices(notices []notice, event inotify.Event) []notice {
	if root := s.watches.layers[event.Watch]; root != nil {
		// A one-shot fsd has applied or discarded changes.
		root.Share.AnyLayer().NoteSignal()
		_ = prune.Layer(s.fs.FS, root) // What is left only hides the host's later changes.
		event.What = files.What_everything
	}
	if event.Watch == inotify.Overflow {
		for _, root := range s.watches.layers {
			root.Share.AnyLayer().NoteSignal() // It may be among the lost events.
		}
	}
	if event.What == files.What_everything && !event.Ended {
		notices = append(notices, notice{what: files.What_everything})
	}
	for _, dir := range slices.Clone(s.watches.dirs[event.Watch]) {
		if event.Ended {
			s.watches.remove(dir)
			continue
		}
		if s.watches.isExpected(dir, event) {
			continue
		}
		// There is nothing to say of a directory that has left the share.
		_ = dir.WithDir(vfs.ToRead, func(d *vfs.Dir) error {
			if n, isVisible := s.noticeOf(d, event); isVisible {
				notices = append(notices, n)
			}
			return nil
		})
	}
	return notices
}

// noticeOf describes an event by how things are now, and reports whether the guest can see the change.
func (s *Server) noticeOf(d *vfs.Dir, event inotify.Event) (notice, bool) {
	result := notice{what: event.What, dir: d.Node.ID, name: event.Name, mode: tree.Dir}
	if event.Name == "" {
		return result, true
	}
	if d.Location.Child(event.Name).Hidden() || live.IsTemporary(event.Name) {
		return notice{}, false
	}
	if prune.Entry(s.fs.FS, d, event.Name) {
		result.what = files.What_replaced
	}
	e, stat, err := d.Find(event.Name)
	if err != nil {
		isRemoval := result.what == files.What_removed || result.what == files.What_replaced
		result.what = files.What_removed
		result.mode = event.Kind
		return result, isRemoval
	}
	if e == d.LayerEntry(event.Name) && stat.Kind() != tree.Dir {
		return notice{}, false // The guest sees its own copy.
	}
	result.mode = stat.FullMode()
	if event.What == files.What_removed {
		result.what = files.What_replaced
	}
	if known := s.fs.Known(d, e, stat); known != nil {
		// A look-up may have found the file here before the event of its rename was read.
		if event.What == files.What_replaced || known.Parent != d.Node || known.Name != event.Name {
			s.moves.add(known)
		}
	}
	if known := s.fs.Relocate(d, event.Name); known != nil {
		result.node = known.ID
		if result.what == files.What_made || result.what == files.What_replaced {
			s.watches.remove(known) // Another directory may have its inode now.
			s.watches.add(d, known)
		}
	}
	return result, true
}

func putNotices(reply files.Reply, notices []notice) error {
	list, err := reply.NewNotices(int32(len(notices)))
	if err != nil {
		return err
	}
	for i, n := range notices {
		item := list.At(i)
		item.SetWhat(n.what)
		item.SetFolder(n.dir)
		item.SetNode(n.node)
		item.SetMode(n.mode)
		if err := item.SetName([]byte(n.name)); err != nil {
			return err
		}
	}
	return nil
}
